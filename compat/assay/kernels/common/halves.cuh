#pragma once

#include "assay/kernels/common/sm80/mma_f16.cuh"

namespace assay::kernels {

struct HalfScale {
  float up;
  float down;

  __device__ static HalfScale for_largest(float size) {
    const auto [scale, descale] = Fp16Scale::from_amax(size);
    return {scale, descale};
  }
};

using FourHalves = SplitHalf4;

__device__ inline void mma_halves(float (&sums)[4], uint2 upper_row, uint2 lower_row, uint2 column) {
  mma_m16n8k16_f16(sums, upper_row, lower_row, column);
}

}  // namespace assay::kernels
