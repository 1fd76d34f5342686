// Matrix products of float32 values as scaled half-precision numbers, at twice the rate of TF32.
//
// A power of two takes the largest of some values just under 2^15. A high and a low half then hold each of them to
// 2^-22 of itself or 2^-39 of the largest, whichever is more.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

namespace assay::kernels {

struct HalfScale {
  float up;
  float down;

  /// NaN and infinity stay what they are under any scale.
  __device__ static HalfScale for_largest(float size) {
    constexpr int kFractionBits = 23;
    constexpr int kBias = 127;
    constexpr int kHalfExponent = 14;
    const int exponent = max((__float_as_int(size) >> kFractionBits) - kBias - kHalfExponent, 1 - kBias);
    return {__int_as_float((kBias - exponent) << kFractionBits), __int_as_float((kBias + exponent) << kFractionBits)};
  }
};

/// Four values, two to a word.
struct alignas(16) FourHalves {
  uint2 high;
  uint2 low;

  __device__ static FourHalves of(float4 values, float scale) {
    FourHalves halves;
    const auto split = [](float a, float b, uint32_t& high_bits, uint32_t& low_bits) {
      const __half2 rounded = __floats2half2_rn(a, b);
      const __half2 rest = __floats2half2_rn(a - __low2float(rounded), b - __high2float(rounded));
      memcpy(&high_bits, static_cast<const void*>(&rounded), sizeof(high_bits));
      memcpy(&low_bits, static_cast<const void*>(&rest), sizeof(low_bits));
    };
    split(values.x * scale, values.y * scale, halves.high.x, halves.low.x);
    split(values.z * scale, values.w * scale, halves.high.y, halves.low.y);
    return halves;
  }
};

/// 16 rows by 8 columns over 16 terms, with the lanes' rows and columns of mma.cuh. A lane has four of the terms.
__device__ inline void mma_halves(float (&sums)[4], uint2 upper_row, uint2 lower_row, uint2 column) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper_row.x), "r"(lower_row.x), "r"(upper_row.y), "r"(lower_row.y), "r"(column.x), "r"(column.y));
}

}  // namespace assay::kernels
