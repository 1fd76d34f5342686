// Transaction barriers in shared memory, and the bulk copies that complete on them. cuda::ptx has the rest.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "assay/kernels/common/sm90/arch.cuh"

namespace assay::kernels {

#ifdef ASSAY_HOPPER

/// Spins until the barrier has completed the phase of this parity.
__device__ inline void mbarrier_wait(uint64_t* barrier, uint32_t parity) {
  while (!cuda::ptx::mbarrier_try_wait_parity(barrier, parity)) {
  }
}

/// Arrives at the barrier, whose phase then also waits for so many bytes. They may have come already. The arrival is
/// relaxed, so it orders none of this thread's accesses.
__device__ inline void mbarrier_arrive_expect_tx(uint64_t* barrier, uint32_t bytes) {
  cuda::ptx::mbarrier_arrive_expect_tx(cuda::ptx::sem_relaxed, cuda::ptx::scope_cta, cuda::ptx::space_shared, barrier,
                                       bytes);
}

/// Starts a one-dimensional TMA copy from global to shared memory, and makes the barrier's current phase wait for its
/// bytes. This thread must not have arrived there yet. Addresses and size are multiples of 16.
__device__ inline void cp_async_bulk(void* target, const void* source, uint32_t bytes, uint64_t* barrier) {
  cuda::ptx::mbarrier_expect_tx(cuda::ptx::sem_relaxed, cuda::ptx::scope_cta, cuda::ptx::space_shared, barrier, bytes);
  cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, target, source, bytes, barrier);
}

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels
