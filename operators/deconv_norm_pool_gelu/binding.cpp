#include "assay/operators/deconv_norm_pool_gelu/binding.hpp"

#include <c10/core/DeviceGuard.h>

#include "assay/harness/core/device.hpp"
#include "assay/operators/common/arguments.hpp"

namespace assay::operators::deconv_norm_pool_gelu {

namespace kernel = kernels::deconv_norm_pool_gelu;

std::vector<int64_t> output_shape(at::IntArrayRef input_shape, at::IntArrayRef weight_shape, const Options& options) {
  const auto convolution = conv_transpose3d::problem_of(input_shape, weight_shape, options.convolution);
  return of_rank(kernel::output_shape({convolution, options.pool, options.epsilon}), input_shape.size());
}

Plan make_plan(const Arguments& arguments, const Options& options, std::optional<Path> path) {
  const auto convolution = conv_transpose3d::problem_of(arguments.convolution, options.convolution);
  return kernel::make_plan({convolution, options.pool, options.epsilon},
                           target_of(arguments.convolution.input.device()), path);
}

void run(const Arguments& arguments, const Options& options, const at::Tensor& output, const at::Tensor& workspace,
         std::optional<Path> path) {
  constexpr const char* kName = "deconv_norm_pool_gelu";
  const Plan plan = make_plan(arguments, options, path);
  const at::Device device = arguments.convolution.input.device();
  const c10::DeviceGuard guard(device);
  Pointers pointers(kName, device);
  const auto operands = conv_transpose3d::operands_of(pointers, arguments.convolution, output, plan.output_shape,
                                                      workspace, plan.workspace_bytes);
  const int64_t width = kernels::conv_transpose3d::output_shape(plan.problem.convolution)[4];
  const kernel::Norm norm{
      .offset = pointers.required("the offset", arguments.offset, {}),
      .gain = pointers.required("the norm's gain", arguments.gain, {width}),
      .shift = pointers.required("the norm's shift", arguments.shift, {width}),
  };
  kernel::run(plan, operands, norm, queue_of(device).stream);
}

}  // namespace assay::operators::deconv_norm_pool_gelu
