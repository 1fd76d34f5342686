#include "assay/kernels/common/im2col_map.hpp"

#include <cudaTypedefs.h>

#include <algorithm>

#include "assay/kernels/common/error.hpp"

namespace assay::kernels {
namespace {

/// Through the runtime, so that nothing links to the driver.
PFN_cuTensorMapEncodeIm2col_v12000 find_encoder() {
  void* function = nullptr;
  check_cuda(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeIm2col", &function, 12000, cudaEnableDefault),
             "looking for cuTensorMapEncodeIm2col");
  return reinterpret_cast<PFN_cuTensorMapEncodeIm2col_v12000>(function);
}

}  // namespace

CUtensorMap tensor_map_of(const Im2col& tensor) {
  static const auto kEncode = find_encoder();
  const int size = bytes_of(tensor.dtype);
  // An axis of one element may have no stride.
  const auto in_bytes = [size](int64_t stride) {
    return static_cast<cuuint64_t>(std::max<int64_t>(stride * size, 16));
  };
  std::array<cuuint64_t, 5> sizes{static_cast<cuuint64_t>(tensor.channels), 1, 1, 1,
                                  static_cast<cuuint64_t>(tensor.batch)};
  std::array<cuuint64_t, 4> strides{0, 0, 0, in_bytes(tensor.sample_stride)};
  std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  std::array<int, 3> lower{};
  std::array<int, 3> upper{};
  for (size_t i = 0; i < lower.size(); ++i) {
    const Im2colAxis& axis = tensor.axes[2 - i];
    sizes[i + 1] = axis.size;
    strides[i] = in_bytes(axis.stride);
    steps[i + 1] = axis.step;
    lower[i] = axis.origin;
    upper[i] = static_cast<int>(axis.overhang());
  }
  // The driver needs a context, which a thread lacks until its first launch.
  int device = 0;
  check_cuda(cudaGetDevice(&device), "finding the device");
  check_cuda(cudaSetDevice(device), "binding the device");
  CUtensorMap map{};
  const CUresult status =
      kEncode(&map, size == 4 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_UINT16, sizes.size(),
              const_cast<void*>(tensor.start), sizes.data(), strides.data(), lower.data(), upper.data(), 128 / size,
              tensor.rows, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw CudaError(concat("making a tensor map: the driver returned ", status));
  }
  return map;
}

}  // namespace assay::kernels
