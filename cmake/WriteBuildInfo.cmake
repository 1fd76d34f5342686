# Hashes the sources of each operator. docs/benchmarks.md says which files those are.
#
# The build runs it with -DSOURCE_DIR, -DOPERATORS=<a,b>, -DVERSION and -DOUTPUT, and OUTPUT is left alone if nothing
# changed. Without -DOUTPUT it prints "<operator> <hash> <file>..." for each operator.
cmake_minimum_required(VERSION 3.25)

if(NOT SOURCE_DIR)
  set(SOURCE_DIR "${CMAKE_CURRENT_LIST_DIR}/..")
endif()
cmake_path(ABSOLUTE_PATH SOURCE_DIR NORMALIZE)

# The SHA-256 of what sha256sum prints for the files, sorted.
function(hash_files result files)
  list(SORT files)
  set(listing "")
  foreach(file IN LISTS files)
    file(SHA256 "${SOURCE_DIR}/${file}" hash)
    string(APPEND listing "${hash}  ${file}\n")
  endforeach()
  string(SHA256 hash "${listing}")
  set(${result} ${hash} PARENT_SCOPE)
endfunction()

# Those of `sources` that `file` includes.
function(find_includes result file sources)
  set(pattern "^[ \t]*#[ \t]*include[ \t]*[\"<]([^\">]+)[\">]")
  file(STRINGS "${SOURCE_DIR}/${file}" lines REGEX "${pattern}")
  cmake_path(GET file PARENT_PATH folder)
  set(found "")
  foreach(line IN LISTS lines)
    if(line MATCHES "${pattern}")
      set(name "${CMAKE_MATCH_1}")
      if(name MATCHES "^assay/(.+)")
        set(header "${CMAKE_MATCH_1}")
      else()
        cmake_path(SET header NORMALIZE "${folder}/${name}")
      endif()
      if(header IN_LIST sources)
        list(APPEND found "${header}")
      endif()
    endif()
  endforeach()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

# The headers whose functions the .cpp or .cu `file` may define: the one of its name. A kernel's file often has none,
# and is declared in a header that it shares with its neighbours, such as paths.hpp.
function(find_own_headers result file includes sources)
  cmake_path(REMOVE_EXTENSION file LAST_ONLY OUTPUT_VARIABLE stem)
  cmake_path(GET file PARENT_PATH folder)
  set(found "")
  foreach(header "${stem}.hpp" "${stem}.cuh")
    if(header IN_LIST sources)
      list(APPEND found "${header}")
    endif()
  endforeach()
  if(NOT found AND file MATCHES "^kernels/")
    foreach(header IN LISTS includes)
      cmake_path(GET header PARENT_PATH header_folder)
      if(header_folder STREQUAL folder)
        list(APPEND found "${header}")
      endif()
    endforeach()
  endif()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

# The operator's own files, and all that they need by the variables needs_<file>.
function(find_operator_files result name sources)
  set(pending ${sources})
  list(FILTER pending INCLUDE REGEX "^(kernels|operators)/${name}/")
  if(NOT pending)
    message(FATAL_ERROR "The operator '${name}' has no sources in kernels/${name}/ or operators/${name}/.")
  endif()
  set(found "")
  while(pending)
    list(POP_FRONT pending file)
    if(NOT file IN_LIST found)
      list(APPEND found "${file}")
      list(APPEND pending ${needs_${file}})
    endif()
  endwhile()
  list(SORT found)
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE sources RELATIVE "${SOURCE_DIR}" "${SOURCE_DIR}/kernels/*" "${SOURCE_DIR}/operators/*")
# Hidden files and other endings are an editor's, and are not compiled.
list(FILTER sources INCLUDE REGEX "/[^./][^/]*\\.(cpp|cu|hpp|cuh|h|inc)$")
foreach(file IN LISTS sources)
  find_includes(includes "${file}" "${sources}")
  list(APPEND needs_${file} ${includes})
  if(file MATCHES "\\.(cpp|cu)$")
    find_own_headers(headers "${file}" "${includes}" "${sources}")
    foreach(header IN LISTS headers)
      list(APPEND needs_${header} "${file}")
    endforeach()
  endif()
endforeach()

string(REPLACE "," ";" names "${OPERATORS}")
if(NOT names)
  set(names ${sources})
  list(FILTER names INCLUDE REGEX "^operators/[^/]+/spec\\.cpp$")
  list(TRANSFORM names REPLACE "^operators/([^/]+)/.*" "\\1")
endif()

set(operator_hashes "")
foreach(name IN LISTS names)
  find_operator_files(files ${name} "${sources}")
  hash_files(hash "${files}")
  string(APPEND operator_hashes "      {\"${name}\", \"${hash}\"},\n")
  if(NOT OUTPUT)
    execute_process(COMMAND "${CMAKE_COMMAND}" -E echo ${name} ${hash} ${files})
  endif()
endforeach()
if(NOT OUTPUT)
  return()
endif()

file(GLOB_RECURSE files RELATIVE "${SOURCE_DIR}" "${SOURCE_DIR}/kernels/*")
hash_files(kernels_hash "${files}")

execute_process(
  COMMAND git describe --always --dirty --abbrev=12 --exclude=*
  WORKING_DIRECTORY "${SOURCE_DIR}"
  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(commit STREQUAL "")
  set(commit unknown)
endif()

file(CONFIGURE OUTPUT "${OUTPUT}" @ONLY CONTENT [[
#include "assay/harness/core/provenance.hpp"

assay::BuildInfo assay::build_info() { return {"@VERSION@", "@commit@", "@kernels_hash@"}; }

std::map<std::string, std::string> assay::operator_source_hashes() {
  return {
@operator_hashes@  };
}
]])
