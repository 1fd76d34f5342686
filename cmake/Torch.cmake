# LibTorch, from a Python package. find_package(Torch) is avoided: it overrides CMAKE_CUDA_ARCHITECTURES, and without
# a GPU it falls back on architectures that nvcc 13 rejects.

# Sets ASSAY_TORCH_DIR to the PyTorch of ASSAY_PYTHON.
function(assay_find_torch script)
  if(NOT ASSAY_PYTHON AND DEFINED ENV{ASSAY_PYTHON})
    set(ASSAY_PYTHON "$ENV{ASSAY_PYTHON}" CACHE FILEPATH "A Python that has PyTorch for CUDA 13")
  endif()
  find_program(ASSAY_PYTHON python3 DOC "A Python that has PyTorch for CUDA 13")
  execute_process(COMMAND "${ASSAY_PYTHON}" "${script}"
    OUTPUT_VARIABLE folder ERROR_VARIABLE error RESULT_VARIABLE status OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "No LibTorch in '${ASSAY_PYTHON}': ${error}Run scripts/setup, or pass -DASSAY_PYTHON=PATH.")
  endif()
  message(STATUS "LibTorch: ${folder}")
  set(ASSAY_TORCH_DIR "${folder}" PARENT_SCOPE)
endfunction()

# Makes the target assay::torch from ASSAY_TORCH_DIR, and sets ASSAY_TORCH_RELEASE, such as 2.11.
function(assay_import_torch)
  file(STRINGS "${ASSAY_TORCH_DIR}/version.py" line REGEX "^__version__")
  string(REGEX MATCH "[0-9]+\\.[0-9]+" release "${line}")
  set(ASSAY_TORCH_RELEASE ${release} PARENT_SCOPE)
  if(TARGET assay::torch)
    return()
  endif()
  add_library(assay::torch INTERFACE IMPORTED)
  target_include_directories(assay::torch INTERFACE
    "${ASSAY_TORCH_DIR}/include" "${ASSAY_TORCH_DIR}/include/torch/csrc/api/include")
  # Nothing names a symbol of torch_cuda: it registers its operators when it is loaded.
  set(CMAKE_LINK_LIBRARY_USING_ASSAY_KEEP "LINKER:--push-state,--no-as-needed" "<LINK_ITEM>" "LINKER:--pop-state"
    CACHE INTERNAL "")
  set(CMAKE_LINK_LIBRARY_USING_ASSAY_KEEP_SUPPORTED TRUE CACHE INTERNAL "")
  target_link_libraries(assay::torch INTERFACE
    "${ASSAY_TORCH_DIR}/lib/libc10.so" "${ASSAY_TORCH_DIR}/lib/libc10_cuda.so" "${ASSAY_TORCH_DIR}/lib/libtorch_cpu.so"
    "$<LINK_LIBRARY:ASSAY_KEEP,${ASSAY_TORCH_DIR}/lib/libtorch_cuda.so>" CUDA::cudart)
  # Its own dependencies lie in other wheels, which it finds by itself at run time.
  target_link_options(assay::torch INTERFACE "LINKER:--allow-shlib-undefined")
endfunction()
