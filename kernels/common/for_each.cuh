#pragma once

#include <algorithm>
#include <cstdint>
#include <cuda/cmath>

#include "assay/kernels/common/error.hpp"
#include "assay/kernels/common/host_device.hpp"

namespace assay::kernels {

inline constexpr int kForEachThreads = 256;

template <typename Body>
__global__ void __launch_bounds__(kForEachThreads) for_each_kernel(int64_t count, Body body) {
  const int64_t step = int64_t{gridDim.x} * kForEachThreads;
  for (int64_t i = int64_t{blockIdx.x} * kForEachThreads + threadIdx.x; i < count; i += step) {
    body(i);
  }
}

/// Calls the `__host__ __device__` functor `body` for each index below `count`, in no fixed order: queued on `stream`
/// if `on_gpu`, else at once on the host, with several threads where the caller is compiled with OpenMP.
template <typename Body>
void for_each_index(bool on_gpu, cudaStream_t stream, int64_t count, const Body& body) {
  if (count == 0) {
    return;
  }
  if (on_gpu) {
    constexpr int64_t kMaxBlocks = int64_t{1} << 16;
    const auto blocks = static_cast<unsigned>(std::min(cuda::ceil_div(count, kForEachThreads), kMaxBlocks));
    for_each_kernel<<<blocks, kForEachThreads, 0, stream>>>(count, body);
    check_cuda(cudaGetLastError(), "launching a kernel");
    return;
  }
#ifdef _OPENMP
#pragma omp parallel for if (count > 100000)
#endif
  for (int64_t i = 0; i < count; ++i) {
    body(i);
  }
}

}  // namespace assay::kernels
