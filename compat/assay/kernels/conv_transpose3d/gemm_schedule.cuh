#pragma once

#include "assay/kernels/common/wgmma.cuh"
#include "assay/kernels/conv_transpose3d/gemm_layout.hpp"
#include "assay/kernels/conv_transpose3d/schedule.cuh"

namespace assay::kernels::conv_transpose3d {

#ifdef ASSAY_HOPPER

struct GemmHeader {
  uint64_t filled[kMaxStages];
  uint64_t emptied[kMaxStages];
  alignas(kVectorBytes) decltype(SharedStorage::scratch) scratch;
};
static_assert(sizeof(GemmHeader) == sizeof(SharedStorage));

__device__ inline GemmHeader& gemm_header() { return reinterpret_cast<GemmHeader&>(shared_storage()); }

struct Ring {
  int slot = 0;
  uint32_t parity = 0;

  __device__ void advance(const GemmLayout& layout) {
    PipelineState state{slot, parity};
    state.advance(layout.stages);
    *this = {state.index, state.phase};
  }
  [[nodiscard]] __device__ float4* stage(const GemmLayout& layout) const {
    return stage_buffer(layout, {slot, parity});
  }
};

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels::conv_transpose3d
