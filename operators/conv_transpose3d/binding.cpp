#include "assay/operators/conv_transpose3d/binding.hpp"

#include <c10/core/DeviceGuard.h>

#include "assay/harness/core/device.hpp"

namespace assay::operators::conv_transpose3d {
namespace {

namespace kernel = kernels::conv_transpose3d;

constexpr const char* kName = "conv_transpose3d";

}  // namespace

kernel::Problem problem_of(at::IntArrayRef input_shape, at::IntArrayRef weight_shape, const Options& options) {
  require_volumes(kName, input_shape);
  const auto shape = with_batch(input_shape, 1);
  require(weight_shape.size() == 5 && weight_shape[0] == shape[1], kName, ": an input of shape ",
          format_shape(input_shape), " has ", shape[1], " channels, so it needs a weight of shape (", shape[1],
          ", out_channels / groups, D, H, W), but it is ", format_shape(weight_shape));
  require(options.groups > 0 && options.groups <= std::max<int64_t>(shape[1], 1), kName,
          ": groups must be positive and divide in_channels, but is ", options.groups);
  const auto axis = [&](size_t i) {
    return kernel::Axis{shape[2 + i],       weight_shape[2 + i],       options.stride[i],
                        options.padding[i], options.output_padding[i], options.dilation[i]};
  };
  return {
      .batch = shape[0],
      .in_channels = shape[1],
      .out_channels = weight_shape[1] * options.groups,
      .groups = options.groups,
      .depth = axis(0),
      .height = axis(1),
      .width = axis(2),
      .accuracy = options.accuracy,
  };
}

kernel::Problem problem_of(const Arguments& arguments, const Options& options) {
  const kernels::DType dtype = require_floating(kName, arguments.input);
  require(arguments.weight.defined(), kName, ": the weight is missing");
  kernel::Problem problem = problem_of(arguments.input.sizes(), arguments.weight.sizes(), options);
  problem.input_strides = with_batch(arguments.input.strides(), 0);
  problem.dtype = dtype;
  return problem;
}

std::vector<int64_t> output_shape(at::IntArrayRef input_shape, at::IntArrayRef weight_shape, const Options& options) {
  return of_rank(kernel::output_shape(problem_of(input_shape, weight_shape, options)), input_shape.size());
}

Plan make_plan(const Arguments& arguments, const Options& options, std::optional<Path> path) {
  return make_plan(arguments, options, path, false);
}

Plan make_plan(const Arguments& arguments, const Options& options, std::optional<Path> path, bool channels_last) {
  kernel::Problem problem = problem_of(arguments, options);
  problem.is_channels_last = channels_last && arguments.input.dim() == 5;
  return kernel::make_plan(problem, target_of(arguments.input.device()), path);
}

BackwardPlan make_backward_plan(const Arguments& arguments, const Options& options, const at::Tensor& upstream,
                                std::optional<Path> path, bool channels_last) {
  kernel::Problem problem = problem_of(arguments, options);
  problem.is_channels_last = channels_last && arguments.input.dim() == 5;
  // A slice of a channels-last tensor, as the gradient of a concatenation is, is copied in that order.
  const bool by_place =
      upstream.defined() && upstream.dim() == 5 && !upstream.is_contiguous() && upstream.stride(1) == 1;
  return kernel::make_backward_plan(problem, by_place, target_of(arguments.input.device()), path);
}

kernel::Buffers buffers_of(Pointers& pointers, const Arguments& arguments, int64_t out_channels) {
  return {arguments.input.const_data_ptr(),
          pointers.required<void>("the weight", arguments.weight, arguments.weight.sizes()),
          pointers.optional<void>("the bias", arguments.bias, {out_channels})};
}

kernel::Gradients gradients_of(const Pointers& pointers, const Arguments& arguments, const kernel::Problem& problem,
                               const Arguments& gradients) {
  return {
      .input =
          pointers.gradient("the input's gradient", gradients.input, arguments.input.sizes(), problem.is_channels_last),
      .weight = pointers.gradient("the weight's gradient", gradients.weight, arguments.weight.sizes()),
      .bias = pointers.gradient("the bias's gradient", gradients.bias, {problem.out_channels}),
  };
}

kernel::Operands operands_of(Pointers& pointers, const Arguments& arguments, const at::Tensor& output,
                             const std::array<int64_t, 5>& output_shape, const at::Tensor& workspace,
                             int64_t workspace_bytes) {
  return {
      .input = arguments.input.const_data_ptr<float>(),
      .weight = pointers.required("the weight", arguments.weight, arguments.weight.sizes()),
      .bias = pointers.optional("the bias", arguments.bias, {output_shape[1]}),
      .output = pointers.result("the output", output, of_rank(output_shape, arguments.input.dim())),
      .workspace = pointers.workspace(workspace, workspace_bytes),
  };
}

void run(const Arguments& arguments, const Options& options, const at::Tensor& output, const at::Tensor& workspace,
         std::optional<Path> path) {
  forward(make_plan(arguments, options, path), arguments, output, workspace);
}

void forward(const Plan& plan, const Arguments& arguments, const at::Tensor& output, const at::Tensor& workspace) {
  const at::Tensor& input = arguments.input;
  const c10::DeviceGuard guard(input.device());
  Pointers pointers(kName, input.device(), input.scalar_type());
  kernel::Buffers buffers = buffers_of(pointers, arguments, plan.problem.out_channels);
  buffers.output = pointers.result<void>("the output", output, of_rank(plan.output_shape, input.dim()),
                                         plan.problem.is_channels_last);
  buffers.workspace = pointers.workspace(workspace, plan.workspace_bytes);
  kernel::forward(plan, buffers, queue_of(input.device()).stream);
}

void backward(const BackwardPlan& plan, const Arguments& arguments, const at::Tensor& upstream,
              const Arguments& gradients, const at::Tensor& workspace) {
  const at::Tensor& input = arguments.input;
  const c10::DeviceGuard guard(input.device());
  Pointers pointers(kName, input.device(), input.scalar_type());
  kernel::Buffers buffers = buffers_of(pointers, arguments, plan.problem.out_channels);
  buffers.workspace = pointers.workspace(workspace, plan.workspace_bytes);
  kernel::Gradients own = gradients_of(pointers, arguments, plan.problem, gradients);
  own.output =
      pointers.required<void>("the output's gradient", upstream,
                              of_rank(kernel::output_shape(plan.problem), input.dim()), plan.is_gradient_channels_last);
  kernel::backward(plan, buffers, own, queue_of(input.device()).stream);
}

}  // namespace assay::operators::conv_transpose3d
