#pragma once

#include "assay/kernels/common/copies.cuh"
#include "assay/kernels/common/mma.cuh"
#include "assay/kernels/common/sm80/warp_gemm.cuh"

namespace assay::kernels {

inline constexpr int kSliceTerms = kWarpTileK;

template <int Rows, int Columns, int Pitch, int Parts>
class WarpTile : public WarpGemm<Rows, Columns, Pitch, Parts> {
 public:
  __device__ void add_slice(const float* inputs, const float* weights) { this->mma(inputs, weights); }
};

}  // namespace assay::kernels
