#include "assay/operators/max_pool3d/binding.hpp"

#include <c10/core/DeviceGuard.h>

#include "assay/harness/core/device.hpp"
#include "assay/operators/common/arguments.hpp"

namespace assay::operators::max_pool3d {
namespace {

namespace kernel = kernels::max_pool3d;

constexpr const char* kName = "max_pool3d";

kernel::Problem problem_of(at::IntArrayRef input_shape, const Options& options) {
  require_volumes(kName, input_shape);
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

}  // namespace

std::vector<int64_t> output_shape(at::IntArrayRef input_shape, const Options& options) {
  return of_rank(kernel::output_shape(problem_of(input_shape, options)), input_shape.size());
}

Plan make_plan(const at::Tensor& input, const Options& options, std::optional<Path> path) {
  require_input(kName, input);
  kernel::Problem problem = problem_of(input.sizes(), options);
  problem.input_strides = with_batch(input.strides(), 0);
  return kernel::make_plan(problem, target_of(input.device()), path);
}

void run(const at::Tensor& input, const Options& options, const at::Tensor& output, const at::Tensor& indices,
         std::optional<Path> path) {
  const Plan plan = make_plan(input, options, path);
  const Shape shape = of_rank(plan.output_shape, input.dim());
  require_result(kName, "the output", output, shape, at::kFloat, input.device());
  if (options.return_indices) {
    require_result(kName, "the indices", indices, shape, at::kLong, input.device());
  }
  const c10::DeviceGuard guard(input.device());
  kernel::run(plan, input.const_data_ptr<float>(), output.data_ptr<float>(),
              options.return_indices ? indices.data_ptr<int64_t>() : nullptr, queue_of(input.device()).stream);
}

}  // namespace assay::operators::max_pool3d
