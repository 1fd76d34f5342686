# The other ways to use Assay: from an installation, or through FetchContent if ASSAY_SOURCE is set.
cmake_minimum_required(VERSION 3.25)
project(Consumer LANGUAGES CXX CUDA)

set(before "${CMAKE_CXX_FLAGS}|${CMAKE_CUDA_FLAGS}|${CMAKE_CUDA_ARCHITECTURES}|${CMAKE_BUILD_TYPE}")
if(ASSAY_SOURCE)
  include(FetchContent)
  FetchContent_Declare(Assay SOURCE_DIR "${ASSAY_SOURCE}")
  FetchContent_MakeAvailable(Assay)
else()
  find_package(Assay REQUIRED)
endif()
if(NOT before STREQUAL "${CMAKE_CXX_FLAGS}|${CMAKE_CUDA_FLAGS}|${CMAKE_CUDA_ARCHITECTURES}|${CMAKE_BUILD_TYPE}")
  message(FATAL_ERROR "Assay has changed this project's flags")
endif()

enable_testing()
assay_add_suite(my_pool SOURCES candidate.cpp EXTENDS max_pool3d)

find_package(GTest REQUIRED)
add_executable(reference_test reference_test.cpp)
target_link_libraries(reference_test PRIVATE Assay::harness GTest::gtest_main)
add_executable(golden_test golden_test.cpp)
target_link_libraries(golden_test PRIVATE Assay::golden GTest::gtest_main)
