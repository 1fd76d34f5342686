# Run at build time with -DSOURCE_DIR, -DVERSION and -DOUTPUT. Leaves OUTPUT alone if nothing changed.
file(GLOB_RECURSE files RELATIVE "${SOURCE_DIR}" "${SOURCE_DIR}/kernels/*")
list(SORT files)
set(listing "")
foreach(file IN LISTS files)
  file(SHA256 "${SOURCE_DIR}/${file}" hash)
  string(APPEND listing "${hash}  ${file}\n")
endforeach()
string(SHA256 kernels_hash "${listing}")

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
]])
