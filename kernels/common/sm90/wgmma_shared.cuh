// wgmma with both operands swizzled in shared memory, for the wide tiles of a GEMM.
#pragma once

#include "assay/kernels/common/sm90/wgmma_16bit.cuh"

namespace assay::kernels {

#ifdef ASSAY_HOPPER

// clang-format off
#define ASSAY_NAMES_64 ASSAY_NAMES_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define ASSAY_NAMES_128 ASSAY_NAMES_100 ", %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define ASSAY_ACC_64 ASSAY_ACC_48, ASSAY_4(48), ASSAY_4(52), ASSAY_4(56), ASSAY_4(60)
#define ASSAY_ACC_128 ASSAY_ACC_100, ASSAY_4(100), ASSAY_4(104), ASSAY_4(108), ASSAY_4(112), ASSAY_4(116), \
  ASSAY_4(120), ASSAY_4(124)
#define ASSAY_WGMMA_WIDE_OF(rest, transposes, count, n, operands)                                           \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n rest " {" ASSAY_NAMES_##count "}, " operands          \
               ", 1, 1, 1" transposes ";" : ASSAY_ACC_##count : "l"(a), "l"(b), "n"(IsTransposed ? 1 : 0))
#define ASSAY_WGMMA_WIDE(count, n, operands, transposes)                                                    \
  if constexpr (Count == (count) && Type == DType::kFloat32) {                                              \
    ASSAY_WGMMA_WIDE_OF("k8.f32.tf32.tf32", "", count, n, operands);                                        \
  } else if constexpr (Count == (count) && Type == DType::kFloat16) {                                       \
    ASSAY_WGMMA_WIDE_OF("k16.f32.f16.f16", transposes, count, n, operands);                                 \
  } else if constexpr (Count == (count)) {                                                                  \
    ASSAY_WGMMA_WIDE_OF("k16.f32.bf16.bf16", transposes, count, n, operands);                               \
  }

/// Starts D += A B, with N = 2 * Count and a K of 32 bytes. The operands are K-major, or in 16 bits with `IsTransposed`
/// M-major and N-major.
template <DType Type, bool IsTransposed, int Count>
__device__ void wgmma_shared(float (&d)[Count], uint64_t a, uint64_t b) {
  static_assert((Count == 32 || Count == 64 || Count == 128) && (Type != DType::kFloat32 || !IsTransposed));
  ASSAY_WGMMA_WIDE(32, 64, "%32, %33", ", %34, %34")
  ASSAY_WGMMA_WIDE(64, 128, "%64, %65", ", %66, %66")
  ASSAY_WGMMA_WIDE(128, 256, "%128, %129", ", %130, %130")
}
// clang-format on

/// For an N-major operand of several panels with rows of 128 bytes, which lie so many bytes apart.
__device__ inline uint64_t panels_descriptor(const void* start, unsigned panel_bytes) {
  return swizzled_descriptor<8>(start) + ((panel_bytes / 16 - 1) << 16U);
}

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels
