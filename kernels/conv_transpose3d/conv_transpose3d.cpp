#include "assay/kernels/conv_transpose3d/conv_transpose3d.hpp"

#include "assay/kernels/common/error.hpp"
#include "assay/kernels/common/shape.hpp"
#include "assay/kernels/common/sum_parts.hpp"
#include "assay/kernels/conv_transpose3d/paths.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

constexpr const char* kName = "conv_transpose3d";

int64_t output_size(const Axis& axis, const char* name) {
  require_in_range(kName, "the input's size", axis.size, 1, name);
  require_in_range(kName, "kernel", axis.kernel, 1, name);
  require_in_range(kName, "stride", axis.stride, 1, name);
  require_in_range(kName, "dilation", axis.dilation, 1, name);
  require_in_range(kName, "padding", axis.padding, 0, name);
  require_in_range(kName, "output padding", axis.output_padding, 0, name);
  require(axis.output_padding < axis.stride || axis.output_padding < axis.dilation, kName,
          ": output padding must be smaller than either stride or dilation, but is ", axis.output_padding, " along ",
          name);
  const int64_t size = unchecked_output_size(axis);
  require(size > 0, kName, ": output size is too small: it would be ", size, " along ", name);
  return size;
}

Job job_of(const Problem& problem) { return {problem, Result::kOutput, problem.dtype}; }

Job job_of(const BackwardPlan& plan, Result result) {
  const auto shape = unchecked_output_shape(plan.problem);
  return {
      .problem = plan.problem,
      .result = result,
      .result_dtype = plan.problem.dtype,
      .gradient_strides = plan.is_gradient_channels_last ? channels_last_strides(shape) : contiguous_strides(shape)};
}

ChannelSums bias_sums_of(const BackwardPlan& plan) {
  const auto [batch, channels, depth, height, width] = unchecked_output_shape(plan.problem);
  const int64_t volume = depth * height * width;
  return plan.is_gradient_channels_last ? ChannelSums{batch * volume, channels, 1, plan.problem.dtype}
                                        : ChannelSums{batch, channels, volume, plan.problem.dtype};
}

}  // namespace

std::string_view name_of(Path path) {
  return std::array{"direct", "wgmma", "planes", "halo", "mma", "col2im", "stencil", "tma"}[static_cast<size_t>(path)];
}

std::array<int64_t, 5> input_strides(const Problem& problem) {
  return problem.input_strides.value_or(contiguous_strides(input_shape(problem)));
}

std::array<int64_t, 5> output_shape(const Problem& problem) {
  require(problem.batch >= 0, kName, ": the batch size must not be negative, but is ", problem.batch);
  require(problem.groups > 0, kName, ": groups must be positive, but is ", problem.groups);
  for (const auto& [name, channels] :
       {std::pair("in_channels", problem.in_channels), std::pair("out_channels", problem.out_channels)}) {
    require(channels > 0 && channels % problem.groups == 0, kName, ": ", name,
            " must be positive and divisible by groups, but is ", channels, " with ", problem.groups, " groups");
  }
  const std::array<int64_t, 5> shape{problem.batch, problem.out_channels, output_size(problem.depth, "depth"),
                                     output_size(problem.height, "height"), output_size(problem.width, "width")};
  require_addressable(kName, input_shape(problem));
  require_addressable(kName, shape);
  require_addressable(kName, weight_shape(problem));
  return shape;
}

Plan make_plan(const Problem& problem, const Target& target, std::optional<Path> path) {
  const auto shape = output_shape(problem);
  const auto [taken, bytes] = choose(job_of(problem), target, path);
  return {problem, shape, target, taken, bytes};
}

BackwardPlan make_backward_plan(const Problem& problem, bool is_gradient_channels_last, const Target& target,
                                std::optional<Path> path) {
  output_shape(problem);
  return unchecked_backward_plan(problem, is_gradient_channels_last, target, path);
}

BackwardPlan unchecked_backward_plan(const Problem& problem, bool is_gradient_channels_last, const Target& target,
                                     std::optional<Path> path) {
  BackwardPlan plan{problem, target, is_gradient_channels_last};
  const Choice input = choose(job_of(plan, Result::kInputGradient), target, path);
  const Choice weight = choose(job_of(plan, Result::kWeightGradient), target, path);
  plan.input_path = input.path;
  plan.weight_path = weight.path;
  plan.workspace_bytes =
      std::max({input.workspace_bytes, weight.workspace_bytes, workspace_bytes_of(bias_sums_of(plan), target)});
  return plan;
}

void require_operands(const char* operation, const Operands& operands, int64_t workspace_bytes) {
  require(operands.input != nullptr && operands.weight != nullptr && operands.output != nullptr, operation,
          ": input, weight and output must not be null");
  require_workspace(operation, operands.workspace, workspace_bytes);
}

void run(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  require(plan.problem.dtype == DType::kFloat32, kName, ": run takes float32, and forward every type");
  forward(plan, buffers_of(operands), stream);
}

void forward(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  if (plan.problem.batch > 0) {
    require_operands(kName, operands_of(buffers), plan.workspace_bytes);
    run_job(job_of(plan.problem), plan.path, buffers, {}, plan.target, stream);
  }
}

void backward(const BackwardPlan& plan, const Buffers& buffers, const Gradients& gradients, cudaStream_t stream) {
  require(
      plan.problem.batch == 0 || (buffers.input != nullptr && buffers.weight != nullptr && gradients.output != nullptr),
      kName, ": input, weight and the output's gradient must not be null");
  require_workspace(kName, buffers.workspace, plan.workspace_bytes);
  if (gradients.input != nullptr) {
    run_job(job_of(plan, Result::kInputGradient), plan.input_path, buffers, gradients, plan.target, stream);
  }
  if (gradients.weight != nullptr) {
    run_job(job_of(plan, Result::kWeightGradient), plan.weight_path, buffers, gradients, plan.target, stream,
            gradients.input != nullptr && plan.input_path == Path::kTma);
  }
  if (gradients.bias != nullptr &&
      (gradients.weight == nullptr ||
       !gives_bias_gradient(job_of(plan, Result::kWeightGradient), plan.weight_path, plan.target))) {
    sum_channels(bias_sums_of(plan), gradients.output, gradients.bias, buffers.workspace, plan.target, stream);
  }
}

}  // namespace assay::kernels::conv_transpose3d
