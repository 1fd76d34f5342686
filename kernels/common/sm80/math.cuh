// Arithmetic instructions that CUDA C++ has no name for.
#pragma once

#include <cstdint>

namespace assay::kernels {

/// To the nearest TF32 value. The tensor cores would truncate.
__device__ inline float round_to_tf32(float value) {
  uint32_t bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return __uint_as_float(bits);
}

/// The larger value, or NaN if either is NaN. `fmaxf` would drop the NaN.
__device__ inline float max_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

/// 2^x, within 2 ulp. Subnormal numbers are flushed to zero.
__device__ inline float ex2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// 1 / x, within 1 ulp. Subnormal numbers are flushed to zero.
__device__ inline float rcp_approx(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// `acc` plus the dot product, as a chain of four FMAs.
__device__ inline float fma_dot4(float acc, float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, acc))));
}

}  // namespace assay::kernels
