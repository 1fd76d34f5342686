if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13.0)
  message(FATAL_ERROR "Assay needs nvcc 13, but ${CMAKE_CUDA_COMPILER} is ${CMAKE_CUDA_COMPILER_VERSION}. Run scripts/setup.")
endif()
# CMake 3.25.1, which Debian 12 ships, does not know that nvcc has C++20.
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

enable_language(C)  # FindHDF5 needs it.
find_package(CUDAToolkit REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(HDF5 1.10 REQUIRED COMPONENTS C CXX)
find_package(GTest REQUIRED)
find_package(benchmark 1.7 REQUIRED)

# Header-only libraries. An offline machine gets them from the folder ASSAY_DEPS.
set(ASSAY_DEPS "$ENV{ASSAY_DEPS}" CACHE PATH "A folder that holds CLI/CLI.hpp and nlohmann/json.hpp")
function(assay_find_headers target header)
  string(MAKE_C_IDENTIFIER "ASSAY_${target}_INCLUDE_DIR" variable)
  find_path(${variable} "${header}" HINTS "${ASSAY_DEPS}" "$ENV{ASSAY_DEPS}" PATH_SUFFIXES include)
  if(NOT ${variable})
    message(FATAL_ERROR "${header} was not found. Run scripts/setup, or set ASSAY_DEPS to a folder that holds it.")
  endif()
  add_library(assay::${target} INTERFACE IMPORTED)
  target_include_directories(assay::${target} INTERFACE "${${variable}}")
endfunction()
assay_find_headers(cli11 CLI/CLI.hpp)
assay_find_headers(json nlohmann/json.hpp)

# LibTorch, from a Python package. find_package(Torch) is avoided: it overrides CMAKE_CUDA_ARCHITECTURES, and without
# a GPU it falls back on architectures that nvcc 13 rejects.
if(NOT ASSAY_PYTHON AND DEFINED ENV{ASSAY_PYTHON})
  set(ASSAY_PYTHON "$ENV{ASSAY_PYTHON}" CACHE FILEPATH "A Python that has PyTorch for CUDA 13")
elseif(NOT ASSAY_PYTHON AND EXISTS "${assay_found_python}")
  set(ASSAY_PYTHON "${assay_found_python}" CACHE FILEPATH "A Python that has PyTorch for CUDA 13")
endif()
find_program(ASSAY_PYTHON python3 DOC "A Python that has PyTorch for CUDA 13")
execute_process(
  COMMAND "${ASSAY_PYTHON}" "${PROJECT_SOURCE_DIR}/scripts/find_torch.py"
  OUTPUT_VARIABLE ASSAY_TORCH_DIR ERROR_VARIABLE torch_error RESULT_VARIABLE torch_status
  OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT torch_status EQUAL 0)
  message(FATAL_ERROR "No LibTorch in '${ASSAY_PYTHON}': ${torch_error}Run scripts/setup, or pass -DASSAY_PYTHON=PATH.")
endif()
message(STATUS "LibTorch: ${ASSAY_TORCH_DIR}")

add_library(assay::torch INTERFACE IMPORTED)
target_include_directories(assay::torch INTERFACE
  "${ASSAY_TORCH_DIR}/include" "${ASSAY_TORCH_DIR}/include/torch/csrc/api/include")
# Nothing names a symbol of torch_cuda: it registers its operators when it is loaded.
set(CMAKE_LINK_LIBRARY_USING_ASSAY_KEEP "LINKER:--push-state,--no-as-needed" "<LINK_ITEM>" "LINKER:--pop-state")
set(CMAKE_LINK_LIBRARY_USING_ASSAY_KEEP_SUPPORTED TRUE)
target_link_libraries(assay::torch INTERFACE
  "${ASSAY_TORCH_DIR}/lib/libc10.so" "${ASSAY_TORCH_DIR}/lib/libc10_cuda.so" "${ASSAY_TORCH_DIR}/lib/libtorch_cpu.so"
  "$<LINK_LIBRARY:ASSAY_KEEP,${ASSAY_TORCH_DIR}/lib/libtorch_cuda.so>" CUDA::cudart)
# Its own dependencies lie in other wheels, which it finds by itself at run time.
target_link_options(assay::torch INTERFACE "LINKER:--allow-shlib-undefined")
