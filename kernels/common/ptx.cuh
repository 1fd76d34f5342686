// Single instructions that CUDA C++ has no name for. All need sm_80 or newer.
#pragma once

#include <cstdint>

namespace assay::kernels {

/// The larger value, or NaN if either is NaN. `fmaxf` would drop the NaN.
__device__ inline float max_keeping_nan(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

/// Nanoseconds on a clock that all multiprocessors share.
__device__ inline uint64_t global_nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace assay::kernels
