// Hopper's warpgroups, barriers, clusters and bulk copies. Device code needs ASSAY_HOPPER.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "assay/kernels/common/ptx.cuh"

// The host pass sees the code too, so that it is checked there.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
#define ASSAY_HOPPER
#endif

namespace assay::kernels {

inline constexpr int kWarpgroupThreads = 128;

#ifdef ASSAY_HOPPER

/// Gives this warpgroup `Count` registers a thread, out of those that the block was launched with.
template <int Count>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

/// Waits until the barrier has completed the phase of this parity.
__device__ inline void wait_for_phase(uint64_t* barrier, uint32_t parity) {
  while (!cuda::ptx::mbarrier_try_wait_parity(barrier, parity)) {
  }
}

/// Starts a copy from global to shared memory, which the barrier's current phase then also waits for. This thread must
/// not have arrived there yet. Addresses and size are multiples of 16.
__device__ inline void start_bulk_copy(void* target, const void* source, uint32_t bytes, uint64_t* barrier) {
  asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
  cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, target, source, bytes, barrier);
}

/// Arrives at the barrier, whose phase then also waits for so many bytes. They may have come already.
__device__ inline void arrive_expecting(uint64_t* barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(bytes)
               : "memory");
}

/// Stores four words in a block of this cluster, and counts them toward a barrier there. Both pointers are to this
/// block's own shared memory, and stand for the same places in the other's.
__device__ inline void send_to_block(int rank, void* target, uint4 values, uint64_t* barrier) {
  asm volatile(
      "{\n.reg .b32 there, barrier;\nmapa.shared::cluster.u32 there, %0, %2;\nmapa.shared::cluster.u32 barrier, %1, "
      "%2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [there], {%3, %4, %5, %6}, [barrier];\n}" ::
          "r"(shared_address(target)),
      "r"(shared_address(barrier)), "r"(rank), "r"(values.x), "r"(values.y), "r"(values.z), "r"(values.w)
      : "memory");
}

/// A barrier for all threads of the cluster, which orders their accesses to memory.
__device__ inline void sync_cluster() {
  cuda::ptx::barrier_cluster_arrive();
  cuda::ptx::barrier_cluster_wait();
}

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels
