cmake_minimum_required(VERSION 3.25)

include(cmake/Toolchain.cmake)
project(Assay VERSION 0.1.0 LANGUAGES CXX CUDA)

option(ASSAY_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(ASSAY_WERROR "Treat warnings as errors" OFF)

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

assay_add_operator(max_pool3d)
assay_add_operator(conv_transpose3d)
assay_add_operator(deconv_norm_pool_gelu)
assay_add_operator(triangle_attention)
assay_add_operator(lstm)

add_subdirectory(kernels)
add_subdirectory(harness)
add_subdirectory(operators)
add_subdirectory(bench)
if(ASSAY_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
