# A project written against release 0.1.0. It is frozen: see ../README.md.
cmake_minimum_required(VERSION 3.25)
project(Released LANGUAGES C CXX CUDA)

find_package(Assay 0.1 REQUIRED COMPONENTS kernels golden harness)
foreach(name kernels golden core harness bindings operator_library operators)
  if(NOT TARGET Assay::${name})
    message(FATAL_ERROR "The target Assay::${name} is gone")
  endif()
endforeach()
find_package(GTest REQUIRED)
# A few headers include HDF5's own.
find_package(HDF5 REQUIRED COMPONENTS CXX)

add_executable(program program.cpp)
target_include_directories(program SYSTEM PRIVATE ${HDF5_INCLUDE_DIRS})
target_link_libraries(program PRIVATE Assay::harness Assay::operators GTest::gtest_main)

add_executable(without_torch without_torch.cpp primitives.cu)
set_target_properties(without_torch PROPERTIES CUDA_ARCHITECTURES 90a-real CUDA_RUNTIME_LIBRARY Shared)
target_compile_options(without_torch PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
target_link_libraries(without_torch PRIVATE Assay::kernels Assay::golden)

# Configured and not built, since each of a suite's files takes as long to compile as the program.
enable_testing()
assay_add_suite(own SOURCES program.cpp LIBRARIES Assay::operators GOLDEN_DIR goldens)
assay_add_suite(extension SOURCES program.cpp EXTENDS max_pool3d GPU_ONLY)
foreach(name own own_tests own_goldens own_report extension extension_tests extension_report)
  if(NOT TARGET ${name})
    message(FATAL_ERROR "assay_add_suite no longer makes the target ${name}")
  endif()
endforeach()
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(FILTER targets INCLUDE REGEX "^(own|extension)")
set_target_properties(${targets} PROPERTIES EXCLUDE_FROM_ALL ON)
