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
          format_shape(input_shape), " needs a weight of shape (", shape[1],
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
  require_input(kName, arguments.input);
  require(arguments.weight.defined(), kName, ": the weight is missing");
  kernel::Problem problem = problem_of(arguments.input.sizes(), arguments.weight.sizes(), options);
  problem.input_strides = with_batch(arguments.input.strides(), 0);
  return problem;
}

std::vector<int64_t> output_shape(at::IntArrayRef input_shape, at::IntArrayRef weight_shape, const Options& options) {
  return of_rank(kernel::output_shape(problem_of(input_shape, weight_shape, options)), input_shape.size());
}

Plan make_plan(const Arguments& arguments, const Options& options, std::optional<Path> path) {
  const kernel::Problem problem = problem_of(arguments, options);
  return kernel::make_plan(problem, target_of(arguments.input.device()), path);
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
  const Plan plan = make_plan(arguments, options, path);
  const c10::DeviceGuard guard(arguments.input.device());
  Pointers pointers(kName, arguments.input.device());
  kernel::run(plan, operands_of(pointers, arguments, output, plan.output_shape, workspace, plan.workspace_bytes),
              queue_of(arguments.input.device()).stream);
}

}  // namespace assay::operators::conv_transpose3d
