// Barriers for a part of a block.
#pragma once

namespace assay::kernels {

/// As __syncthreads, for so many threads, in whole warps. `name` is from 1 to 15.
__device__ inline void named_barrier_sync(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

/// The same for warps that come from different places in the code, which `bar.sync` does not allow.
__device__ inline void named_barrier_meet(int name, int threads) {
  asm volatile("barrier.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

/// As named_barrier_sync, and whether any of them gave true.
__device__ inline bool named_barrier_or(int name, int threads, bool value) {
  int any = 0;
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %3, 0;\nbar.red.or.pred p, %1, %2, p;\nselp.b32 %0, 1, 0, p;\n}"
               : "=r"(any)
               : "r"(name), "r"(threads), "r"(static_cast<int>(value))
               : "memory");
  return any != 0;
}

/// Counts toward the barrier, and goes on without waiting.
__device__ inline void named_barrier_arrive(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

}  // namespace assay::kernels
