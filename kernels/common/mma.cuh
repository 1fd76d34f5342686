// A warp's TF32 matrix product of 16 rows by 8 columns over 8 terms, with operands in one part or split in two.
//
// Lane 4g + t holds: of the left operand, rows g and g + 8; of the right one, column g; of both, terms t and t + 4; and
// of the sums, columns 2t and 2t + 1 of rows g and g + 8. Which real terms and columns these are is the caller's
// choice.
#pragma once

#include "assay/kernels/common/lanes.cuh"
#include "assay/kernels/common/ptx.cuh"

namespace assay::kernels {

inline constexpr int kMmaRows = 16;
inline constexpr int kMmaColumns = 8;

/// The g and t of this lane.
__device__ inline int lane_group() { return static_cast<int>(threadIdx.x) % kWarpThreads / 4; }
__device__ inline int lane_member() { return static_cast<int>(threadIdx.x) % 4; }

/// Values rounded to TF32, and with two `Parts` also what the rounding left over.
template <int Parts, int Count>
struct Fragment {
  float parts[Parts][Count];

  __device__ static Fragment of(const float (&values)[Count]) {
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      fragment.parts[0][i] = round_to_tf32(values[i]);
      if constexpr (Parts == 2) {
        // The tensor cores truncate it. Its sign is random, so that adds no bias.
        fragment.parts[1][i] = values[i] - fragment.parts[0][i];
      }
    }
    return fragment;
  }
};

/// In the order (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4).
template <int Parts>
using LeftFragment = Fragment<Parts, 4>;
template <int Parts>
using RightFragment = Fragment<Parts, 2>;

/// The operands of two products over 16 terms, of which a lane has loaded four neighbours.
template <int Parts>
__device__ void split_left(float4 upper, float4 lower, LeftFragment<Parts>* two) {
  two[0] = LeftFragment<Parts>::of({upper.x, lower.x, upper.y, lower.y});
  two[1] = LeftFragment<Parts>::of({upper.z, lower.z, upper.w, lower.w});
}

template <int Parts>
__device__ void split_right(float4 values, RightFragment<Parts>* two) {
  two[0] = RightFragment<Parts>::of({values.x, values.y});
  two[1] = RightFragment<Parts>::of({values.z, values.w});
}

struct TwoRows {
  float4 even;
  float4 odd;
};

/// Lanes of neighbouring rows trade, so that the even one has the `first` values of both rows, and the odd one the
/// `second`. A store then fills whole lines of L2, which takes half lines no faster.
__device__ inline TwoRows trade_rows(float4 first, float4 second) {
  const bool is_odd = lane_group() % 2 == 1;
  const float4 given = is_odd ? first : second;
  const auto trade = [](float value) { return __shfl_xor_sync(~0U, value, 4); };
  const float4 taken{trade(given.x), trade(given.y), trade(given.z), trade(given.w)};
  return {is_odd ? taken : first, is_odd ? second : taken};
}

__device__ inline void mma_tf32(float (&sums)[4], const float (&left)[4], const float (&right)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(left[0])), "r"(__float_as_uint(left[1])), "r"(__float_as_uint(left[2])),
        "r"(__float_as_uint(left[3])), "r"(__float_as_uint(right[0])), "r"(__float_as_uint(right[1])));
}

/// The tensor cores add toward zero. With split operands, keep a chain short, and add up the chains outside.
template <int Parts>
__device__ void multiply_add(float (&sums)[4], const LeftFragment<Parts>& left, const RightFragment<Parts>& right) {
  if constexpr (Parts == 2) {
    mma_tf32(sums, left.parts[1], right.parts[0]);
    mma_tf32(sums, left.parts[0], right.parts[1]);
  }
  mma_tf32(sums, left.parts[0], right.parts[0]);
}

}  // namespace assay::kernels
