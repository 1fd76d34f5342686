// Warpgroups, and the register reallocation of warp-specialized kernels.
#pragma once

#include "assay/kernels/common/sm90/arch.cuh"

namespace assay::kernels {

inline constexpr int kWarpgroupSize = 128;

#ifdef ASSAY_HOPPER

/// Raises this warpgroup's registers to `Count` a thread, out of those that other warpgroups have given back.
template <int Count>
__device__ void warpgroup_reg_alloc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// Lowers them to `Count` a thread.
template <int Count>
__device__ void warpgroup_reg_dealloc() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels
