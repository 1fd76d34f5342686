#pragma once

#include <cuda/ptx>

#include "assay/kernels/common/optimization_barrier.cuh"
#include "assay/kernels/common/sm80/load_store.cuh"
#include "assay/kernels/common/sm80/math.cuh"
#include "assay/kernels/common/sm80/warp.cuh"

namespace assay::kernels {

inline constexpr int kWarpThreads = kWarpSize;

__device__ inline uint32_t shared_address(const void* pointer) { return cast_smem_ptr_to_uint(pointer); }
__device__ inline void prefetch_to_l2(const void* address) { prefetch_l2(address); }
__device__ inline float max_keeping_nan(float a, float b) { return max_nan(a, b); }
__device__ inline int opaque(int value) { return optimization_barrier(value); }
__device__ inline float quick_exp2(float x) { return ex2_approx(x); }
__device__ inline float quick_reciprocal(float x) { return rcp_approx(x); }
__device__ inline uint64_t global_nanoseconds() { return ::cuda::ptx::get_sreg_globaltimer(); }

__device__ inline float load_or_zero(int wanted, const float* base, int offset) {
  return ldg32_or_zero(wanted, base, offset);
}

__device__ inline float2 load_two_or_zeros(int wanted, const float* base, int offset) {
  return ldg64_or_zero(wanted, base, offset);
}

}  // namespace assay::kernels
