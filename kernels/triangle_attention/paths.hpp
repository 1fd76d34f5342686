// What the paths of triangle_attention share, and their entry points.
#pragma once

#include "assay/kernels/triangle_attention/triangle_attention.hpp"

namespace assay::kernels::triangle_attention {

/// Where pair (a, b) of a sample lies. Every tensor keeps the order of the input, so this is the only transposition.
ASSAY_HOST_DEVICE inline int64_t pair_at(const Problem& problem, int64_t sample, int64_t a, int64_t b) {
  return (sample * problem.size + (problem.ending ? b : a)) * problem.size + (problem.ending ? a : b);
}

ASSAY_HOST_DEVICE inline bool is_masked(const Operands& operands, int64_t pair) {
  return (operands.float_mask != nullptr && operands.float_mask[pair] == 0) ||
         (operands.bool_mask != nullptr && !operands.bool_mask[pair]);
}

int64_t direct_workspace_bytes(const Problem& problem);

void run_direct(const Plan& plan, const Operands& operands, cudaStream_t stream);

/// Nothing if the flash path cannot run the problem.
std::optional<int64_t> flash_workspace_bytes(const Problem& problem, const Target& target);

void run_flash(const Plan& plan, const Operands& operands, cudaStream_t stream);

/// Nothing if the fused path cannot run the problem.
std::optional<int64_t> fused_workspace_bytes(const Problem& problem, const Target& target);

void run_fused(const Plan& plan, const Operands& operands, cudaStream_t stream);

}  // namespace assay::kernels::triangle_attention
