// Reductions over the lanes of a warp whose numbers differ in the bits from `First` up to, but not including, `End`.
// All 32 lanes call them, and each gets the result of its own group.
#pragma once

namespace assay::kernels {

template <int First, int End>
__device__ float sum_over_lanes(float value) {
#pragma unroll
  for (int distance = First; distance < End; distance *= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  return value;
}

/// Drops NaN.
template <int First, int End>
__device__ float max_over_lanes(float value) {
#pragma unroll
  for (int distance = First; distance < End; distance *= 2) {
    value = fmaxf(value, __shfl_xor_sync(~0U, value, distance));
  }
  return value;
}

}  // namespace assay::kernels
