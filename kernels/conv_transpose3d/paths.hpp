// The entry points of conv_transpose3d's paths, and what operators that build on it share.
#pragma once

#include "assay/kernels/conv_transpose3d/conv_transpose3d.hpp"

namespace assay::kernels::conv_transpose3d {

constexpr int64_t unchecked_output_size(const Axis& axis) {
  return (axis.size - 1) * axis.stride - 2 * axis.padding + (axis.kernel - 1) * axis.dilation + axis.output_padding + 1;
}

constexpr std::array<int64_t, 5> unchecked_output_shape(const Problem& problem) {
  return {problem.batch, problem.out_channels, unchecked_output_size(problem.depth),
          unchecked_output_size(problem.height), unchecked_output_size(problem.width)};
}

/// The axis that gives only `count` of the outputs, from `first` on. The wgmma path takes it, though PyTorch might not.
constexpr Axis cropped(Axis axis, int64_t first, int64_t count) {
  axis.padding += first;
  axis.output_padding += count - unchecked_output_size(axis);
  return axis;
}

/// The input's strides in elements, given or contiguous.
std::array<int64_t, 5> input_strides(const Problem& problem);

/// Throws InvalidArgument, naming `operation`, for a null operand or a misaligned workspace.
void require_operands(const char* operation, const Operands& operands, int64_t workspace_bytes);

void run_direct(const Plan& plan, const Operands& operands, cudaStream_t stream);

/// Nothing if the wgmma path cannot run the problem.
std::optional<int64_t> wgmma_workspace_bytes(const Problem& problem, const Target& target);

void run_wgmma(const Plan& plan, const Operands& operands, cudaStream_t stream);

/// Nothing if the planes path cannot run the problem.
std::optional<int64_t> planes_workspace_bytes(const Problem& problem, const Target& target);

void run_planes(const Plan& plan, const Operands& operands, cudaStream_t stream);

}  // namespace assay::kernels::conv_transpose3d
