// Thread block clusters and distributed shared memory.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "assay/kernels/common/sm80/load_store.cuh"
#include "assay/kernels/common/sm90/arch.cuh"

namespace assay::kernels {

#ifdef ASSAY_HOPPER

/// Stores 16 bytes in the shared memory of the cluster's block `rank`, and counts them toward an mbarrier there. Both
/// pointers are to this block's own shared memory, and are mapped to the same places in the other's.
/// cuda::ptx::st_async takes generic pointers, and mapping those costs more instructions than this 32-bit mapa.
__device__ inline void st_async(int rank, void* target, uint4 values, uint64_t* barrier) {
  asm volatile(
      "{\n.reg .b32 there, barrier;\n"
      "mapa.shared::cluster.u32 there, %0, %2;\n"
      "mapa.shared::cluster.u32 barrier, %1, %2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [there], {%3, %4, %5, %6}, [barrier];\n}"
      :
      : "r"(cast_smem_ptr_to_uint(target)), "r"(cast_smem_ptr_to_uint(barrier)), "r"(rank), "r"(values.x),
        "r"(values.y), "r"(values.z), "r"(values.w)
      : "memory");
}

/// A barrier for all threads of the cluster, which orders their accesses to memory.
__device__ inline void cluster_sync() {
  cuda::ptx::barrier_cluster_arrive();
  cuda::ptx::barrier_cluster_wait();
}

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels
