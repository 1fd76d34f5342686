# How Assay's own targets are compiled and laid out. Nothing here reaches a project that only links them.

# Headers are included as "assay/<folder>/...".
set(ASSAY_INCLUDE_DIR "${PROJECT_BINARY_DIR}/include")
file(MAKE_DIRECTORY "${ASSAY_INCLUDE_DIR}/assay")
function(assay_link_folder folder parent)
  file(RELATIVE_PATH relative "${parent}" "${PROJECT_SOURCE_DIR}/${folder}")
  file(CREATE_LINK "${relative}" "${parent}/${folder}" SYMBOLIC)
endfunction()
foreach(folder kernels harness reference operators python tests)
  assay_link_folder(${folder} "${ASSAY_INCLUDE_DIR}/assay")
endforeach()
# The build is laid out as an installation is, and keeps working when it is moved along with its checkout.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/share/assay")
assay_link_folder(golden "${PROJECT_BINARY_DIR}/share/assay")
assay_link_folder(python "${PROJECT_BINARY_DIR}/share/assay")

# A wheel finds LibTorch at run time, and must not name the folders that it was built with.
if(SKBUILD)
  set(ASSAY_KEEP_LINK_PATH OFF)
else()
  set(ASSAY_KEEP_LINK_PATH ON)
endif()

function(assay_configure target)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF
    CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED ON CUDA_RUNTIME_LIBRARY Shared
    POSITION_INDEPENDENT_CODE ON BUILD_RPATH_USE_ORIGIN ON
    INSTALL_RPATH "$ORIGIN/../lib" INSTALL_RPATH_USE_LINK_PATH ${ASSAY_KEEP_LINK_PATH}
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin"
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib"
    ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${ASSAY_INCLUDE_DIR}>" "$<INSTALL_INTERFACE:include>")
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>"
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-lineinfo;-Xcompiler=-Wall>"
    "$<$<AND:$<BOOL:${ASSAY_WERROR}>,$<COMPILE_LANGUAGE:CXX>>:-Werror>"
    "$<$<AND:$<BOOL:${ASSAY_WERROR}>,$<COMPILE_LANGUAGE:CUDA>>:--Werror=all-warnings>")
endfunction()

# Makes `target` known as Assay::<name>, in the build and in the installed package's `component`.
function(assay_export target name component)
  add_library(Assay::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  if(ASSAY_INSTALL)
    install(TARGETS ${target} EXPORT assay_${component} LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
  endif()
endfunction()

# For host code that only steers LibTorch: it builds in about half the time, and runs as fast.
function(assay_configure_with_torch target)
  assay_configure(${target})
  target_compile_options(${target} PRIVATE "$<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O1>")
  target_precompile_headers(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<ATen/core/Tensor.h$<ANGLE-R>>")
endfunction()

# The C++ and CUDA sources in the given folders.
function(assay_glob_sources result)
  set(sources "")
  foreach(folder IN LISTS ARGN)
    file(GLOB found CONFIGURE_DEPENDS "${folder}/*.cpp" "${folder}/*.cu")
    list(APPEND sources ${found})
  endforeach()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Builds kernels/<name>/ and operators/<name>/, and gives the operator its ctest entries.
macro(assay_add_operator name)
  list(APPEND ASSAY_OPERATORS ${name})
endmacro()
