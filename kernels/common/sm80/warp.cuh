// A lane's place in its warp, and exchanges between lanes by shuffle. All 32 lanes must call the exchanges.
#pragma once

namespace assay::kernels {

inline constexpr int kWarpSize = 32;

/// The groupID and threadID_in_group of PTX's fragment layouts: lane 4g + t has g and t. A group is also called a quad.
__device__ inline int group_id() { return static_cast<int>(threadIdx.x) % kWarpSize / 4; }
__device__ inline int thread_in_group() { return static_cast<int>(threadIdx.x) % 4; }

/// A butterfly all-reduce, with the lane masks from `First` up to, but not including, `End`. So <1, 4> reduces each
/// quad, <4, 32> reduces across the quads, and <1, 32> reduces the warp.
template <int First, int End>
__device__ float warp_reduce_sum(float value) {
#pragma unroll
  for (int mask = First; mask < End; mask *= 2) {
    value += __shfl_xor_sync(~0U, value, mask);
  }
  return value;
}

/// The same for the maximum. Drops NaN.
template <int First, int End>
__device__ float warp_reduce_max(float value) {
#pragma unroll
  for (int mask = First; mask < End; mask *= 2) {
    value = fmaxf(value, __shfl_xor_sync(~0U, value, mask));
  }
  return value;
}

struct RowPair {
  float4 even;
  float4 odd;
};

/// A 2 by 2 transpose between neighbouring quads, which hold neighbouring rows of an accumulator. The even quad gets
/// the `first` values of both rows, and the odd quad the `second`. A store then fills whole 128-byte cache lines, which
/// L2 takes as fast as half ones.
__device__ inline RowPair transpose_row_pair(float4 first, float4 second) {
  const bool is_odd = group_id() % 2 == 1;
  const float4 sent = is_odd ? first : second;
  const auto exchange = [](float value) { return __shfl_xor_sync(~0U, value, 4); };
  const float4 received{exchange(sent.x), exchange(sent.y), exchange(sent.z), exchange(sent.w)};
  return {is_odd ? received : first, is_odd ? second : received};
}

}  // namespace assay::kernels
