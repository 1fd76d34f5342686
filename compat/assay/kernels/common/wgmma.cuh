#pragma once

#include "assay/kernels/common/hopper.cuh"
#include "assay/kernels/common/sm90/wgmma.cuh"

namespace assay::kernels {

#ifdef ASSAY_HOPPER

template <int Count>
__device__ void pin_accumulators(float (&accumulators)[Count]) {
  warpgroup_fence_operand(accumulators);
}

__device__ inline void begin_products() { warpgroup_arrive(); }
__device__ inline void commit_products() { warpgroup_commit_batch(); }

template <int Pending>
__device__ void wait_for_products() {
  warpgroup_wait<Pending>();
}

template <int Count>
__device__ void multiply_tf32(float (&d)[Count], MatrixDescriptor a, MatrixDescriptor b, bool accumulate) {
  wgmma_tf32(d, a, b, accumulate);
}

#define ASSAY_SUMS_24 ASSAY_ACC_24
#define ASSAY_SUMS_36 ASSAY_ACC_36
#define ASSAY_SUMS_40 ASSAY_ACC_40
#define ASSAY_SUMS_48 ASSAY_ACC_48
#define ASSAY_SUMS_72 ASSAY_ACC_72
#define ASSAY_SUMS_80 ASSAY_ACC_80
#define ASSAY_SUMS_100 ASSAY_ACC_100

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels
