// Vectorized and predicated loads and stores, which also serve the edges of a tensor.
#pragma once

#include <cstdint>

#include "assay/kernels/common/host_device.hpp"

namespace assay::kernels {

/// A row-major matrix, from some element to its end. `pitch` is the leading dimension, in floats.
struct MatrixView {
  const float* start;
  int64_t pitch;
  int rows;
  int columns;
};

/// The 32-bit address in the shared state space that PTX instructions take.
__device__ inline uint32_t cast_smem_ptr_to_uint(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Whether all rows start at a multiple of 16 bytes.
ASSAY_HOST_DEVICE inline bool is_vector_aligned(const float* start, int64_t pitch = 0) {
  return reinterpret_cast<uintptr_t>(start) % sizeof(float4) == 0 && pitch % 4 == 0;
}

/// The first `count` of four floats, and then zeros. If `aligned`, it is one 128-bit load of all four or of none.
__device__ inline float4 load128(const float* source, int count, bool aligned) {
  if (aligned) {
    return count > 0 ? *reinterpret_cast<const float4*>(source) : float4{};
  }
  return {count > 0 ? source[0] : 0, count > 1 ? source[1] : 0, count > 2 ? source[2] : 0, count > 3 ? source[3] : 0};
}

/// Stores the first `count` of four floats. If `aligned`, it is one 128-bit store of all four or of none.
__device__ inline void store128(float* target, float4 values, int count, bool aligned) {
  if (!aligned) {
    const float each[] = {values.x, values.y, values.z, values.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) {
        target[i] = each[i];
      }
    }
  } else if (count > 0) {
    *reinterpret_cast<float4*>(target) = values;
  }
}

/// base[offset] through the read-only cache, or 0 if `predicate` is 0. The load is predicated, where the compiler would
/// branch.
__device__ inline float ldg32_or_zero(int predicate, const float* base, int offset) {
  float value = 0;
  asm volatile(
      "{\n.reg .pred p;\n.reg .b64 address;\nsetp.ne.b32 p, %1, 0;\nmad.wide.s32 address, %3, 4, %2;\n"
      "@p ld.global.nc.f32 %0, [address];\n}"
      : "+f"(value)
      : "r"(predicate), "l"(base), "r"(offset));
  return value;
}

/// The same for two floats at a multiple of 8 bytes.
__device__ inline float2 ldg64_or_zero(int predicate, const float* base, int offset) {
  float2 values{0, 0};
  asm volatile(
      "{\n.reg .pred p;\n.reg .b64 address;\nsetp.ne.b32 p, %2, 0;\nmad.wide.s32 address, %4, 4, %3;\n"
      "@p ld.global.nc.v2.f32 {%0, %1}, [address];\n}"
      : "+f"(values.x), "+f"(values.y)
      : "r"(predicate), "l"(base), "r"(offset));
  return values;
}

/// Prefetches the cache line that holds `address`.
__device__ inline void prefetch_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

}  // namespace assay::kernels
