// Loads by the tensor memory accelerator (TMA) in im2col mode.
#pragma once

#include "assay/kernels/common/im2col_map.hpp"
#include "assay/kernels/common/sm80/load_store.cuh"
#include "assay/kernels/common/sm90/mbarrier.cuh"

namespace assay::kernels {

#ifdef ASSAY_HOPPER

/// Starts the copy of a map's rows, and makes the barrier's current phase wait for their `bytes`. `first` has the
/// sample, the three coordinates of the first row's base, and the first channel. `shifts` are added to every base.
__device__ inline void tma_load_im2col(void* target, const CUtensorMap& map, const std::array<int, 5>& first,
                                       const std::array<int, 3>& shifts, uint32_t bytes, uint64_t* barrier) {
  const auto shift = [&](size_t axis) { return static_cast<uint16_t>(shifts[axis]); };
  cuda::ptx::mbarrier_expect_tx(cuda::ptx::sem_relaxed, cuda::ptx::scope_cta, cuda::ptx::space_shared, barrier, bytes);
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};"
      :
      : "r"(cast_smem_ptr_to_uint(target)), "l"(&map), "r"(cast_smem_ptr_to_uint(barrier)), "r"(first[4]),
        "r"(first[3]), "r"(first[2]), "r"(first[1]), "r"(first[0]), "h"(shift(2)), "h"(shift(1)), "h"(shift(0))
      : "memory");
}

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels
