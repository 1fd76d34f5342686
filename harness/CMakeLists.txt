set(build_info "${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp")
add_custom_target(assay_build_info
  COMMAND "${CMAKE_COMMAND}" "-DSOURCE_DIR=${PROJECT_SOURCE_DIR}" "-DVERSION=${PROJECT_VERSION}" "-DOUTPUT=${build_info}"
          -P "${PROJECT_SOURCE_DIR}/cmake/WriteBuildInfo.cmake"
  BYPRODUCTS "${build_info}" COMMENT "Hashing kernels/" VERBATIM)

assay_glob_sources(sources core spec inputs verdict guards files checks timing cli)
list(FILTER sources EXCLUDE REGEX "/cli/main\\.cpp$")
add_library(assay_harness SHARED ${sources} "${build_info}")
add_library(Assay::harness ALIAS assay_harness)
add_dependencies(assay_harness assay_build_info)
assay_configure_with_torch(assay_harness)
target_link_libraries(assay_harness
  PUBLIC assay_kernels assay::torch
  PRIVATE hdf5::hdf5_cpp hdf5::hdf5 benchmark::benchmark assay::cli11 assay::json ${CMAKE_DL_LIBS})
target_link_options(assay_harness PRIVATE ${OpenMP_CXX_FLAGS})
target_compile_definitions(assay_harness PRIVATE
  "ASSAY_BENCHMARK_WANTS_UNIT=$<VERSION_GREATER_EQUAL:${benchmark_VERSION},1.8>")
set_source_files_properties(core/elementwise.cu PROPERTIES
  COMPILE_OPTIONS "--fmad=false;-Xcompiler=-ffp-contract=off;-Xcompiler=${OpenMP_CXX_FLAGS}")
set_source_files_properties("${build_info}" PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# Static, so that it uses the GoogleTest of the program that links it.
add_library(assay_gtest STATIC gtest/suite.cpp)
add_library(Assay::gtest ALIAS assay_gtest)
assay_configure(assay_gtest)
target_link_libraries(assay_gtest PUBLIC assay_harness GTest::gtest)
