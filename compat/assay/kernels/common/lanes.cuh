#pragma once

#include "assay/kernels/common/sm80/warp.cuh"

namespace assay::kernels {

template <int First, int End>
__device__ float sum_over_lanes(float value) {
  return warp_reduce_sum<First, End>(value);
}

template <int First, int End>
__device__ float max_over_lanes(float value) {
  return warp_reduce_max<First, End>(value);
}

}  // namespace assay::kernels
