# Each folder is a target, and may include those above it here. Four libraries are assembled from them, so that a
# program loads only what it needs.
set(hdf5 hdf5::hdf5_cpp hdf5::hdf5)

# Neither LibTorch nor HDF5.
assay_add_objects(assay_harness_base FOLDER base)
assay_assemble(assay_base SHARED assay_harness_base)
assay_export(assay_base base golden)

# HDF5, and no LibTorch.
assay_add_objects(assay_harness_golden_hdf5 FOLDER golden/hdf5 USES ${hdf5})
assay_add_objects(assay_harness_golden_raw FOLDER golden/raw USES ${hdf5})
assay_assemble(assay_golden SHARED assay_harness_golden_hdf5 assay_harness_golden_raw)
assay_export(assay_golden golden golden)
target_link_libraries(assay_golden PUBLIC assay_base CUDA::cudart PRIVATE "$<BUILD_INTERFACE:${hdf5}>")

# LibTorch, and no HDF5.
assay_add_objects(assay_harness_core FOLDER core TORCH)
set_source_files_properties(core/elementwise.cu PROPERTIES
  COMPILE_OPTIONS "--fmad=false;-Xcompiler=-ffp-contract=off;-Xcompiler=${OpenMP_CXX_FLAGS}")
set(build_info "${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp")
list(JOIN ASSAY_OPERATORS "," operators)
add_custom_target(assay_build_info
  COMMAND "${CMAKE_COMMAND}" "-DSOURCE_DIR=${PROJECT_SOURCE_DIR}" "-DVERSION=${PROJECT_VERSION}" "-DOUTPUT=${build_info}"
          "-DOPERATORS=${operators}" -P "${PROJECT_SOURCE_DIR}/cmake/WriteBuildInfo.cmake"
  BYPRODUCTS "${build_info}" COMMENT "Hashing the operators' sources" VERBATIM)
assay_assemble(assay_core SHARED assay_harness_core)
target_sources(assay_core PRIVATE "${build_info}")
add_dependencies(assay_core assay_build_info)
assay_export(assay_core core harness)
target_link_libraries(assay_core PUBLIC assay_base assay_kernels assay::torch PRIVATE ${CMAKE_DL_LIBS})
target_link_options(assay_core PRIVATE ${OpenMP_CXX_FLAGS})

# Both.
assay_add_objects(assay_harness_spec FOLDER spec TORCH)
assay_add_objects(assay_harness_inputs FOLDER inputs TORCH)
assay_add_objects(assay_harness_verdict FOLDER verdict TORCH)
assay_add_objects(assay_harness_guards FOLDER guards TORCH)
assay_add_objects(assay_harness_golden FOLDER golden TORCH USES ${hdf5})
assay_add_objects(assay_harness_checks FOLDER checks TORCH USES assay::json)
assay_add_objects(assay_harness_bench FOLDER bench TORCH USES benchmark::benchmark)
target_compile_definitions(assay_harness_bench PRIVATE
  "ASSAY_BENCHMARK_WANTS_UNIT=$<NOT:$<AND:$<BOOL:${benchmark_VERSION}>,$<VERSION_LESS:${benchmark_VERSION},1.8>>>")
assay_add_objects(assay_harness_cli FOLDER cli TORCH USES assay::cli11 assay::json ${hdf5})
assay_assemble(assay_harness SHARED assay_harness_spec assay_harness_inputs assay_harness_verdict assay_harness_guards
  assay_harness_golden assay_harness_checks assay_harness_bench assay_harness_cli)
assay_export(assay_harness harness harness)
target_link_libraries(assay_harness
  PUBLIC assay_core assay_golden PRIVATE "$<BUILD_INTERFACE:${hdf5};benchmark::benchmark>")

# gtest/ is compiled by whoever links it, against that project's GoogleTest: see tests/ and cmake/Suite.cmake.
