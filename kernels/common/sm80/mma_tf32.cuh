// mma.sync.m16n8k8 on TF32 operands, as plain TF32 or as 3xTF32.
//
// `Parts` is 1 for TF32. It is 2 for 3xTF32, which splits each float32 into a high and a low TF32 part, and reaches the
// accuracy of float32 with three MMAs.
//
// Lane 4g + t holds rows g and g + 8 of A, and column g of B, each at k = t and k = t + 4. Of the accumulator it holds
// columns 2t and 2t + 1 of rows g and g + 8. A caller may permute K and N, and does so to load 128 bits at once.
#pragma once

#include "assay/kernels/common/sm80/math.cuh"
#include "assay/kernels/common/sm80/warp.cuh"

namespace assay::kernels {

inline constexpr int kMmaM = 16;
inline constexpr int kMmaN = 8;

/// A lane's share of an operand. `parts[0]` is rounded to TF32, and for 3xTF32 `parts[1]` is the remainder.
template <int Parts, int Count>
struct Fragment {
  float parts[Parts][Count];

  __device__ static Fragment of(const float (&values)[Count]) {
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      fragment.parts[0][i] = round_to_tf32(values[i]);
      if constexpr (Parts == 2) {
        // The tensor cores truncate the remainder. Its sign is random, so that adds no bias.
        fragment.parts[1][i] = values[i] - fragment.parts[0][i];
      }
    }
    return fragment;
  }
};

/// In the order (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4).
template <int Parts>
using FragmentA = Fragment<Parts, 4>;
template <int Parts>
using FragmentB = Fragment<Parts, 2>;

/// The A fragments of two MMAs that cover a K of 16, from four consecutive k of rows g and g + 8.
template <int Parts>
__device__ void make_fragments_a(float4 upper, float4 lower, FragmentA<Parts>* two) {
  two[0] = FragmentA<Parts>::of({upper.x, lower.x, upper.y, lower.y});
  two[1] = FragmentA<Parts>::of({upper.z, lower.z, upper.w, lower.w});
}

/// The B fragments that go with them, from the same four k of column g.
template <int Parts>
__device__ void make_fragments_b(float4 values, FragmentB<Parts>* two) {
  two[0] = FragmentB<Parts>::of({values.x, values.y});
  two[1] = FragmentB<Parts>::of({values.z, values.w});
}

__device__ inline void mma_m16n8k8_tf32(float (&acc)[4], const float (&a)[4], const float (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])), "r"(__float_as_uint(a[3])),
        "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

/// acc += A B, in TF32 or 3xTF32. The tensor cores round their accumulator toward zero. So for 3xTF32, accumulate only
/// a few MMAs in a partial accumulator, and add that to the real one with an ordinary addition.
template <int Parts>
__device__ void mma_sync(float (&acc)[4], const FragmentA<Parts>& a, const FragmentB<Parts>& b) {
  if constexpr (Parts == 2) {
    mma_m16n8k8_tf32(acc, a.parts[1], b.parts[0]);
    mma_m16n8k8_tf32(acc, a.parts[0], b.parts[1]);
  }
  mma_m16n8k8_tf32(acc, a.parts[0], b.parts[0]);
}

}  // namespace assay::kernels
