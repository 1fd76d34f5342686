# Three libraries, so that each user loads only what it needs: `golden` has HDF5 and no LibTorch, `core` has LibTorch
# and no HDF5, and `harness` stands on both.

# Takes the files of this folder that match `pattern` out of `remaining`.
assay_glob_sources(remaining core spec inputs verdict guards files raw checks timing cli)
macro(assay_take_sources pattern)
  set(sources ${remaining})
  list(TRANSFORM sources REPLACE "^.*/([^/]+/[^/]+)$" "\\1")
  list(FILTER sources INCLUDE REGEX "^(${pattern})")
  list(FILTER remaining EXCLUDE REGEX "/harness/(${pattern})[^/]*$")
endmacro()
assay_take_sources("cli/main\\.")

assay_take_sources("core/shape\\.|core/precision\\.")
add_library(assay_basics OBJECT ${sources})
assay_configure(assay_basics)
target_link_libraries(assay_basics PRIVATE CUDA::cudart)

assay_take_sources("raw/|verdict/rules\\.|verdict/diagnosis\\.|files/hdf5_file\\.|files/hdf5_errors\\.|files/golden_format\\.")
add_library(assay_golden SHARED ${sources} $<TARGET_OBJECTS:assay_basics>)
assay_configure(assay_golden)
assay_export(assay_golden golden golden)
target_link_libraries(assay_golden PUBLIC CUDA::cudart PRIVATE "$<BUILD_INTERFACE:hdf5::hdf5_cpp;hdf5::hdf5>")

set(build_info "${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp")
add_custom_target(assay_build_info
  COMMAND "${CMAKE_COMMAND}" "-DSOURCE_DIR=${PROJECT_SOURCE_DIR}" "-DVERSION=${PROJECT_VERSION}" "-DOUTPUT=${build_info}"
          -P "${PROJECT_SOURCE_DIR}/cmake/WriteBuildInfo.cmake"
  BYPRODUCTS "${build_info}" COMMENT "Hashing kernels/" VERBATIM)

assay_take_sources("core/")
add_library(assay_core SHARED ${sources} "${build_info}" $<TARGET_OBJECTS:assay_basics>)
add_dependencies(assay_core assay_build_info)
assay_configure(assay_core)
assay_export(assay_core core harness)
target_link_libraries(assay_core PUBLIC assay_kernels assay::torch PRIVATE ${CMAKE_DL_LIBS})
target_link_options(assay_core PRIVATE ${OpenMP_CXX_FLAGS})
set_source_files_properties(core/elementwise.cu PROPERTIES
  COMPILE_OPTIONS "--fmad=false;-Xcompiler=-ffp-contract=off;-Xcompiler=${OpenMP_CXX_FLAGS}")

add_library(assay_harness SHARED ${remaining})
assay_configure_with_torch(assay_harness)
assay_export(assay_harness harness harness)
target_link_libraries(assay_harness
  PUBLIC assay_core assay_golden
  PRIVATE "$<BUILD_INTERFACE:hdf5::hdf5_cpp;hdf5::hdf5;benchmark::benchmark;assay::cli11;assay::json>")
target_compile_definitions(assay_harness PRIVATE
  "ASSAY_BENCHMARK_WANTS_UNIT=$<NOT:$<AND:$<BOOL:${benchmark_VERSION}>,$<VERSION_LESS:${benchmark_VERSION},1.8>>>")
