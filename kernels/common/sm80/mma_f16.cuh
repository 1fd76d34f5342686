// mma.sync.m16n8k16 on float32 values that are scaled and split into fp16 parts, at twice the rate of TF32.
//
// A power of two scales the amax (the largest magnitude) of some values to just under 2^15. A high and a low fp16 part
// then hold each value to 2^-22 of itself or 2^-39 of the amax, whichever is more.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

namespace assay::kernels {

struct Fp16Scale {
  float scale;
  float descale;

  /// NaN and infinity stay what they are under any scale.
  __device__ static Fp16Scale from_amax(float amax) {
    constexpr int kFractionBits = 23;
    constexpr int kBias = 127;
    constexpr int kHalfExponent = 14;
    const int exponent = max((__float_as_int(amax) >> kFractionBits) - kBias - kHalfExponent, 1 - kBias);
    return {__int_as_float((kBias - exponent) << kFractionBits), __int_as_float((kBias + exponent) << kFractionBits)};
  }
};

/// The high and the low fp16 parts of four values, packed as half2.
struct alignas(16) SplitHalf4 {
  uint2 high;
  uint2 low;

  __device__ static SplitHalf4 of(float4 values, float scale) {
    SplitHalf4 halves;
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

/// acc += A B. Lane 4g + t gives four k of rows g and g + 8 of A, and the same four k of column g of B. It holds
/// columns 2t and 2t + 1 of the accumulator's rows g and g + 8.
__device__ inline void mma_m16n8k16_f16(float (&acc)[4], uint2 a_upper, uint2 a_lower, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
      : "r"(a_upper.x), "r"(a_lower.x), "r"(a_upper.y), "r"(a_lower.y), "r"(b.x), "r"(b.y));
}

}  // namespace assay::kernels
