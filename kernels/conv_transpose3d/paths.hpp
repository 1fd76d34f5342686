// The entry points of conv_transpose3d's paths, and what operators that build on it share.
#pragma once

#include "assay/kernels/conv_transpose3d/conv_transpose3d.hpp"

namespace assay::kernels::conv_transpose3d {

/// The input's strides in elements, given or contiguous.
std::array<int64_t, 5> input_strides(const Problem& problem);

/// Throws InvalidArgument, naming `operation`, for a null operand or a misaligned workspace.
void require_operands(const char* operation, const Operands& operands, int64_t workspace_bytes);

void run_direct(const Plan& plan, const Operands& operands, cudaStream_t stream);

/// Nothing if the wgmma path cannot run the problem.
std::optional<int64_t> wgmma_workspace_bytes(const Problem& problem, const Target& target);

void run_wgmma(const Plan& plan, const Operands& operands, cudaStream_t stream);

}  // namespace assay::kernels::conv_transpose3d
