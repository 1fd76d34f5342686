// Single instructions that CUDA C++ has no name for. All need sm_80 or newer.
#pragma once

#include <cstdint>

namespace assay::kernels {

inline constexpr int kWarpThreads = 32;

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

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

/// Asks for the line that holds `address`.
__device__ inline void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

/// The larger value, or NaN if either is NaN. `fmaxf` would drop the NaN.
__device__ inline float max_keeping_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

/// The value, of which the compiler then knows nothing: what is computed from it stays here, and is not hoisted out of
/// a loop into registers that are needed there.
__device__ inline int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// base[offset] from read-only global memory, or 0 if `wanted` is 0. A predicated load, where the compiler would
/// branch.
__device__ inline float load_or_zero(int wanted, const float* base, int offset) {
  float value = 0;
  asm volatile(
      "{\n.reg .pred p;\n.reg .b64 address;\nsetp.ne.b32 p, %1, 0;\nmad.wide.s32 address, %3, 4, %2;\n"
      "@p ld.global.nc.f32 %0, [address];\n}"
      : "+f"(value)
      : "r"(wanted), "l"(base), "r"(offset));
  return value;
}

/// The same for two floats, aligned to their size together.
__device__ inline float2 load_two_or_zeros(int wanted, const float* base, int offset) {
  float2 values{0, 0};
  asm volatile(
      "{\n.reg .pred p;\n.reg .b64 address;\nsetp.ne.b32 p, %2, 0;\nmad.wide.s32 address, %4, 4, %3;\n"
      "@p ld.global.nc.v2.f32 {%0, %1}, [address];\n}"
      : "+f"(values.x), "+f"(values.y)
      : "r"(wanted), "l"(base), "r"(offset));
  return values;
}

/// Within 2 units in the last place. Subnormal numbers become 0.
__device__ inline float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Within 1 unit in the last place. Subnormal numbers become 0.
__device__ inline float quick_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Nanoseconds on a clock that all multiprocessors share.
__device__ inline uint64_t global_nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace assay::kernels
