// The layout of the fused kernels. They need a pooling window equal to the stride, and 2 along width. A window is then
// all the phases of one cell.
#pragma once

#include "assay/kernels/conv_transpose3d/layout.hpp"
#include "assay/kernels/conv_transpose3d/paths.hpp"
#include "assay/kernels/deconv_norm_pool_gelu/paths.hpp"

namespace assay::kernels::deconv_norm_pool_gelu::fused {

/// Of a consumer warpgroup.
inline constexpr int kPositions = 80;
inline constexpr int kWidthPhases = 2;
/// The backward kernel's only pitch. With the others it runs out of registers, and is slower than a stored convolution.
inline constexpr int kBackwardPitch = 40;

/// Nothing if they cannot run the problem. The pitch of its rows is 16, 40 or 80.
inline std::optional<conv_transpose3d::GemmLayout> layout_of(const Problem& problem, const Target& target) {
  conv_transpose3d::Problem convolution = problem.convolution;
  convolution.is_channels_last = false;
  if (problem.pool != std::array{convolution.depth.stride, convolution.height.stride, convolution.width.stride} ||
      problem.pool[2] != kWidthPhases) {
    return std::nullopt;
  }
  for (const int pitch : {16, 40, 80}) {
    if (auto layout = plan_gemm(convolution, {kPositions, kWidthPhases, pitch}, target)) {
      // After an early programmatic dependent launch with cold caches, the first tile often stalls for longer than
      // the overlap gains.
      layout->starts_early = false;
      return layout;
    }
  }
  return std::nullopt;
}

/// Their loads run along width, so other inputs are better left to other kernels.
inline bool reads_well(const conv_transpose3d::Problem& convolution) {
  return convolution.width.size == 1 || input_strides(convolution)[4] == 1;
}

}  // namespace assay::kernels::deconv_norm_pool_gelu::fused
