// What the paths of deconv_norm_pool_gelu share, and their entry points.
#pragma once

#include <cmath>
#include <numbers>

#include "assay/kernels/common/host_device.hpp"
#include "assay/kernels/deconv_norm_pool_gelu/deconv_norm_pool_gelu.hpp"

namespace assay::kernels::deconv_norm_pool_gelu {

using conv_transpose3d::Operands;

ASSAY_HOST_DEVICE inline float gelu(float x) { return 0.5F * x * (1 + erff(x * (std::numbers::sqrt2_v<float> / 2))); }

ASSAY_HOST_DEVICE inline float gelu_slope(float x) {
  constexpr float kHalfRoot = std::numbers::sqrt2_v<float> / 2;
  return 0.5F * (1 + erff(x * kHalfRoot)) + x * expf(-0.5F * x * x) * (std::numbers::inv_sqrtpi_v<float> * kHalfRoot);
}

/// All that remains of the bias and the scalar after the norm, which cancels a row's constant: 0, or NaN if they are
/// not finite.
ASSAY_HOST_DEVICE inline float cancelled(float bias, float offset) { return 0 * (bias + offset); }

/// The paths cast these pointers to the problem's type.
inline Norm norm_of(const Buffers& buffers) {
  return {static_cast<const float*>(buffers.offset), static_cast<const float*>(buffers.gain),
          static_cast<const float*>(buffers.shift), static_cast<float*>(buffers.means)};
}

void run_direct(const Plan& plan, const Operands& operands, const Norm& norm, cudaStream_t stream);

/// Nothing if the fused path cannot run the problem.
std::optional<int64_t> fused_workspace_bytes(const Problem& problem, const Target& target);

void run_fused(const Plan& plan, const Operands& operands, const Norm& norm, cudaStream_t stream);

/// Nothing if the slabs path cannot run the problem.
std::optional<int64_t> slabs_workspace_bytes(const Problem& problem, const Target& target);

void run_slabs(const Plan& plan, const Operands& operands, const Norm& norm, cudaStream_t stream);

}  // namespace assay::kernels::deconv_norm_pool_gelu
