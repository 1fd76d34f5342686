#include "assay/operators/max_pool3d/binding.hpp"

#include <c10/core/DeviceGuard.h>

#include "assay/harness/core/device.hpp"
#include "assay/harness/core/tensors.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay::operators::max_pool3d {
namespace {

namespace kernel = kernels::max_pool3d;

/// With `first` in front if the batch axis is missing.
std::array<int64_t, 5> with_batch(at::IntArrayRef values, int64_t first) {
  std::array<int64_t, 5> five{first};
  std::ranges::copy_backward(values, five.end());
  return five;
}

kernel::Problem problem_of(at::IntArrayRef input_shape, const Options& options) {
  require(input_shape.size() == 4 || input_shape.size() == 5,
          "max_pool3d: the input must have the shape (N, C, D, H, W) or (C, D, H, W), but has ",
          format_shape(input_shape));
  const auto shape = with_batch(input_shape, 1);
  const auto axis = [&](size_t i) {
    return kernel::Axis{
        .size = shape[2 + i],
        .kernel = options.kernel[i],
        .stride = options.stride.value_or(options.kernel)[i],
        .padding = options.padding[i],
        .dilation = options.dilation[i],
    };
  };
  return {
      .batch = shape[0],
      .channels = shape[1],
      .depth = axis(0),
      .height = axis(1),
      .width = axis(2),
      .ceil_mode = options.ceil_mode,
      .return_indices = options.return_indices,
  };
}

void require_result(const char* name, const at::Tensor& result, const Shape& shape, at::ScalarType dtype,
                    at::Device device) {
  require(result.defined() && result.sizes() == at::IntArrayRef(shape) && result.scalar_type() == dtype &&
              result.device() == device && result.is_contiguous(),
          "max_pool3d: ", name, " must be a contiguous ", dtype_name(dtype), " tensor of shape ", format_shape(shape),
          " on ", device);
}

}  // namespace

std::vector<int64_t> output_shape(at::IntArrayRef input_shape, const Options& options) {
  const auto shape = kernel::output_shape(problem_of(input_shape, options));
  return {shape.end() - input_shape.size(), shape.end()};
}

Plan make_plan(const at::Tensor& input, const Options& options, std::optional<Path> path) {
  require(input.defined() && (input.is_cpu() || input.is_cuda()),
          "max_pool3d: the input must be on the CPU or a CUDA device");
  require(input.scalar_type() == at::kFloat, "max_pool3d: the input must be float32, but is ",
          dtype_name(input.scalar_type()));
  kernel::Problem problem = problem_of(input.sizes(), options);
  problem.input_strides = with_batch(input.strides(), 0);
  return kernel::make_plan(problem, target_of(input.device()), path);
}

void run(const at::Tensor& input, const Options& options, const at::Tensor& output, const at::Tensor& indices,
         std::optional<Path> path) {
  const Plan plan = make_plan(input, options, path);
  const Shape shape(plan.output_shape.end() - input.dim(), plan.output_shape.end());
  require_result("the output", output, shape, at::kFloat, input.device());
  if (options.return_indices) {
    require_result("the indices", indices, shape, at::kLong, input.device());
  }
  const c10::DeviceGuard guard(input.device());
  kernel::run(plan, input.const_data_ptr<float>(), output.data_ptr<float>(),
              options.return_indices ? indices.data_ptr<int64_t>() : nullptr, queue_of(input.device()).stream);
}

}  // namespace assay::operators::max_pool3d
