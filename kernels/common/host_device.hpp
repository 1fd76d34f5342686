#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define ASSAY_HOST_DEVICE __host__ __device__
#else
#define ASSAY_HOST_DEVICE
#endif

namespace assay::kernels {

/// Rounds a non-negative quotient up. It stands in for cuda::ceil_div in files that the host compiler reads without
/// CCCL, and in device code that was tuned with this signed division.
template <typename T>
ASSAY_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
ASSAY_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace assay::kernels
