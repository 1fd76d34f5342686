// The entry points of conv_transpose3d's paths, and what operators that build on it share.
#pragma once

#include "assay/kernels/common/shape.hpp"
#include "assay/kernels/conv_transpose3d/conv_transpose3d.hpp"

namespace assay::kernels::conv_transpose3d {

constexpr int64_t unchecked_output_size(const Axis& axis) {
  return (axis.size - 1) * axis.stride - 2 * axis.padding + (axis.kernel - 1) * axis.dilation + axis.output_padding + 1;
}

constexpr std::array<int64_t, 5> unchecked_output_shape(const Problem& problem) {
  return {problem.batch, problem.out_channels, unchecked_output_size(problem.depth),
          unchecked_output_size(problem.height), unchecked_output_size(problem.width)};
}

/// The axis that gives only `count` of the outputs, from `first` on. The paths take it, though PyTorch might not.
constexpr Axis cropped(Axis axis, int64_t first, int64_t count) {
  axis.padding += first;
  axis.output_padding += count - unchecked_output_size(axis);
  return axis;
}

constexpr bool is_3xtf32(const Problem& problem) {
  return problem.dtype == DType::kFloat32 && problem.accuracy == Accuracy::kFp32;
}

constexpr std::array<int64_t, 5> input_shape(const Problem& problem) {
  return {problem.batch, problem.in_channels, problem.depth.size, problem.height.size, problem.width.size};
}

constexpr std::array<int64_t, 5> weight_shape(const Problem& problem) {
  return {problem.in_channels, problem.out_channels / problem.groups, problem.depth.kernel, problem.height.kernel,
          problem.width.kernel};
}

/// Those of the output or of the input's gradient, which has this shape.
constexpr std::array<int64_t, 5> result_strides(const Problem& problem, const std::array<int64_t, 5>& shape) {
  return problem.is_channels_last ? channels_last_strides(shape) : contiguous_strides(shape);
}

/// The input's strides in elements, given or contiguous.
std::array<int64_t, 5> input_strides(const Problem& problem);

/// Throws InvalidArgument, naming `operation`, for a null operand or a misaligned workspace.
void require_operands(const char* operation, const Operands& operands, int64_t workspace_bytes);

enum class Result : uint8_t { kOutput, kInputGradient, kWeightGradient };

/// One of the three convolutions.
struct Job {
  Problem problem;
  Result result = Result::kOutput;
  DType result_dtype = DType::kFloat32;  ///< Only the halo paths can give another than the problem's.
  bool uses_wgmma = false;
  /// Those of the output's gradient.
  std::array<int64_t, 5> gradient_strides{};

  bool operator==(const Job&) const = default;
};

struct Choice {
  Path path = Path::kDirect;
  int64_t workspace_bytes = 0;
};

/// Nothing if the path cannot serve the job.
std::optional<int64_t> workspace_bytes_of(const Job& job, Path path, const Target& target);

/// The fastest path. Throws InvalidArgument if another is wanted, and cannot serve.
Choice choose(const Job& job, const Target& target, std::optional<Path> wanted = std::nullopt);

/// Takes cropped axes too.
BackwardPlan unchecked_backward_plan(const Problem& problem, bool is_gradient_channels_last, const Target& target,
                                     std::optional<Path> path);

/// Whether a job for the weight's gradient gives that of the bias too, if that is wanted.
bool gives_bias_gradient(const Job& job, Path path, const Target& target);

/// With `follows_tma`, the last job in this workspace took the tma path to the input's gradient.
void run_job(const Job& job, Path path, const Buffers& buffers, const Gradients& gradients, const Target& target,
             cudaStream_t stream, bool follows_tma = false);

inline Buffers buffers_of(const Operands& operands) {
  return {operands.input, operands.weight, operands.bias, operands.output, operands.workspace};
}

/// For the kernels of implicit_gemm.cuh, which cast the pointers to the type of their layout.
inline Operands operands_of(const Buffers& buffers) {
  return {static_cast<const float*>(buffers.input), static_cast<const float*>(buffers.weight),
          static_cast<const float*>(buffers.bias), static_cast<float*>(buffers.output), buffers.workspace};
}

void direct_forward(const Problem& problem, const Buffers& buffers, const Target& target, cudaStream_t stream);
void direct_gradient(const Job& job, const Buffers& buffers, const Gradients& gradients, const Target& target,
                     cudaStream_t stream);

void run_direct(const Plan& plan, const Operands& operands, cudaStream_t stream);

/// Nothing if the wgmma path cannot run the problem.
std::optional<int64_t> wgmma_workspace_bytes(const Problem& problem, const Target& target);

void run_wgmma(const Plan& plan, const Operands& operands, cudaStream_t stream);

/// Nothing if the planes path cannot run the problem.
std::optional<int64_t> planes_workspace_bytes(const Problem& problem, const Target& target);

void run_planes(const Plan& plan, const Operands& operands, cudaStream_t stream);

// With `is_adjoint`, the weight has its channel axes exchanged and its taps mirrored.
void run_wgmma(const Problem& problem, bool is_adjoint, const Operands& operands, const Target& target,
               cudaStream_t stream);
void run_planes(const Problem& problem, bool is_adjoint, const Operands& operands, const Target& target,
                cudaStream_t stream);

}  // namespace assay::kernels::conv_transpose3d
