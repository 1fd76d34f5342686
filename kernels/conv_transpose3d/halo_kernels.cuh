// The halo kernels for one kind of product.
#pragma once

#include "assay/kernels/common/sm90/pdl.cuh"
#include "assay/kernels/conv_transpose3d/halo_convolve.cuh"
#include "assay/kernels/conv_transpose3d/halo_weight_gradient.cuh"

namespace assay::kernels::conv_transpose3d {

template <typename Block, typename Mma, int Columns>
__global__ void __launch_bounds__(kMaxTileCells, Columns > 64 ? 1 : 2)
    halo_kernel(const __grid_constant__ HaloLayout layout, const __grid_constant__ HaloBuffers buffers) {
  if constexpr (Mma::kIsAvailable) {
    const Block block(layout, buffers);
    pdl_wait();
    pdl_launch_dependents();
    block.run();
  } else {
    __trap();  // No plan picks wgmma without sm_90a.
  }
}

template <typename Mma, int Columns, int... Wider>
HaloKernel halo_kernel_for(const HaloLayout& layout) {
  if constexpr (sizeof...(Wider) > 0) {
    if (layout.columns > Columns) {
      return halo_kernel_for<Mma, Wider...>(layout);
    }
  }
  if (layout.result != Result::kWeightGradient) {
    return halo_kernel<Convolve<Mma, Columns>, Mma, Columns>;
  }
  constexpr bool kIs16Bit = sizeof(typename Mma::Element) == 2;
  return layout.reads_input || sums_bias(layout) ? halo_kernel<WeightGradient<Mma, Columns, kIs16Bit>, Mma, Columns>
                                                 : halo_kernel<WeightGradient<Mma, Columns, false>, Mma, Columns>;
}

}  // namespace assay::kernels::conv_transpose3d
