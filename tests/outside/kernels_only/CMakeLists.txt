# The kernels without LibTorch: from an installation, or through FetchContent if ASSAY_SOURCE is set.
cmake_minimum_required(VERSION 3.25)
project(KernelsOnly LANGUAGES CXX)

if(ASSAY_SOURCE)
  enable_language(CUDA)
  include(FetchContent)
  FetchContent_Declare(Assay SOURCE_DIR "${ASSAY_SOURCE}")
  FetchContent_MakeAvailable(Assay)
else()
  find_package(Assay REQUIRED COMPONENTS kernels)
endif()

add_executable(pool main.cpp)
target_link_libraries(pool PRIVATE Assay::kernels)
