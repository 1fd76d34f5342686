// What the kernels that pack B for the halo and tma paths share.
#pragma once

#include "assay/kernels/common/sm80/math.cuh"
#include "assay/kernels/conv_transpose3d/halo_layout.hpp"

namespace assay::kernels::conv_transpose3d {

/// Where a chunk lies in its slab, under the swizzle of a Tile.
__device__ inline int swizzled(int column, int chunk) { return column * kSlabChunks + (chunk ^ column % kSlabChunks); }

/// A chunk of `element(k)`. At TF32 it is rounded, since wgmma would truncate it.
template <typename Element, typename Get>
__device__ uint4 gather(bool rounds, const Get& element) {
  uint32_t words[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (sizeof(Element) == 2) {
      words[i] = element(2 * i) | static_cast<uint32_t>(element(2 * i + 1)) << 16U;
    } else {
      words[i] = rounds ? __float_as_uint(round_to_tf32(__uint_as_float(element(i)))) : element(i);
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

struct Tap {
  int phase = 0;
  int rank = 0;  ///< Among those of its phase.
  int shift = 0;

  __device__ Tap(const GemmAxis& axis, int tap) : rank(tap / axis.tap_step) {
    while (axis.phases[phase].taps == 0 || axis.phases[phase].first_tap != tap % axis.tap_step) {
      ++phase;
    }
    shift = axis.phases[phase].lead - rank * axis.input_step - axis.origin;
  }
};

/// Calls `launch` with an unsigned integer of the elements' size.
template <typename Launch>
void by_size(DType dtype, const Launch& launch) {
  dtype == DType::kFloat32 ? launch(uint32_t{}) : launch(uint16_t{});
}

}  // namespace assay::kernels::conv_transpose3d
