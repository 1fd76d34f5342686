#pragma once

#include "assay/kernels/common/ptx.cuh"
#include "assay/kernels/common/sm90/cluster.cuh"
#include "assay/kernels/common/sm90/mbarrier.cuh"
#include "assay/kernels/common/sm90/warpgroup.cuh"

namespace assay::kernels {

inline constexpr int kWarpgroupThreads = kWarpgroupSize;

#ifdef ASSAY_HOPPER

template <int Count>
__device__ void grow_registers() {
  warpgroup_reg_alloc<Count>();
}

template <int Count>
__device__ void shrink_registers() {
  warpgroup_reg_dealloc<Count>();
}

__device__ inline void wait_for_phase(uint64_t* barrier, uint32_t parity) { mbarrier_wait(barrier, parity); }
__device__ inline void arrive_expecting(uint64_t* barrier, uint32_t bytes) {
  mbarrier_arrive_expect_tx(barrier, bytes);
}
__device__ inline void sync_cluster() { cluster_sync(); }

__device__ inline void start_bulk_copy(void* target, const void* source, uint32_t bytes, uint64_t* barrier) {
  cp_async_bulk(target, source, bytes, barrier);
}

__device__ inline void send_to_block(int rank, void* target, uint4 values, uint64_t* barrier) {
  st_async(rank, target, values, barrier);
}

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels
