// The LayerNorm's arithmetic, on four channels at a time.
#pragma once

#include "assay/kernels/common/sm80/load_store.cuh"
#include "assay/kernels/triangle_attention/triangle_attention.hpp"

namespace assay::kernels::triangle_attention {

/// So many lanes share a pair.
inline constexpr int kPairLanes = 8;

inline bool has_aligned_norm(const Operands& operands) {
  return is_vector_aligned(operands.pairs) && is_vector_aligned(operands.output) && is_vector_aligned(operands.gain) &&
         is_vector_aligned(operands.shift);
}

__device__ inline float sum_of(float4 z) { return (z.x + z.y) + (z.z + z.w); }

__device__ inline float4 centered(float4 z, float mean) { return {z.x - mean, z.y - mean, z.z - mean, z.w - mean}; }

__device__ inline float4 normalized(float4 d, float rstd, float4 gain, float4 shift) {
  return {d.x * rstd * gain.x + shift.x, d.y * rstd * gain.y + shift.y, d.z * rstd * gain.z + shift.z,
          d.w * rstd * gain.w + shift.w};
}

}  // namespace assay::kernels::triangle_attention
