#include "assay/operators/deconv_norm_pool_gelu/binding.hpp"

#include <c10/core/DeviceGuard.h>

#include "assay/harness/core/device.hpp"
#include "assay/operators/common/arguments.hpp"

namespace assay::operators::deconv_norm_pool_gelu {
namespace {

namespace kernel = kernels::deconv_norm_pool_gelu;

constexpr const char* kName = "deconv_norm_pool_gelu";

kernel::Buffers buffers_of(Pointers& pointers, const Arguments& arguments, const kernel::Problem& problem) {
  const int64_t width = kernels::conv_transpose3d::output_shape(problem.convolution)[4];
  require(!arguments.gain.defined() || arguments.gain.dim() != 1 || arguments.gain.size(0) == width, kName,
          ": the convolution gives this input rows of ", width,
          " values, which must be the norm's width. Its gain must be ",
          dtype_name(arguments.convolution.input.scalar_type()), " of shape (", width, ",), but has ",
          arguments.gain.defined() ? arguments.gain.numel() : 0, " values");
  return {
      conv_transpose3d::buffers_of(pointers, arguments.convolution, problem.convolution.out_channels),
      pointers.required<void>("the offset", arguments.offset, {}),
      pointers.required<void>("the norm's gain", arguments.gain, {width}),
      pointers.required<void>("the norm's shift", arguments.shift, {width}),
  };
}

}  // namespace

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
  forward(make_plan(arguments, options, path), arguments, output, workspace);
}

bool keeps_means(const Arguments& arguments, const Options& options) {
  const auto& [input, weight, bias] = arguments.convolution;
  const auto size_of = [](const at::Tensor& tensor, int axis) {
    return tensor.dim() > axis ? tensor.sym_size(axis).guard_int(__FILE__, __LINE__) : 0;
  };
  return input.is_cuda() && kernel::gains_from_means(options.pool, options.convolution.stride, size_of(weight, 1),
                                                     size_of(arguments.gain, 0));
}

void forward(const Plan& plan, const Arguments& arguments, const at::Tensor& output, const at::Tensor& workspace,
             const at::Tensor& means) {
  const at::Tensor& input = arguments.convolution.input;
  const c10::DeviceGuard guard(input.device());
  Pointers pointers(kName, input.device(), input.scalar_type());
  kernel::Buffers buffers = buffers_of(pointers, arguments, plan.problem);
  buffers.convolution.output = pointers.result<void>("the output", output, of_rank(plan.output_shape, input.dim()));
  buffers.convolution.workspace = pointers.workspace(workspace, plan.workspace_bytes);
  buffers.means = means.defined() ? pointers.result<void>("the windows' means", means, output.sizes().vec()) : nullptr;
  kernel::forward(plan, buffers, queue_of(input.device()).stream);
}

BackwardPlan make_backward_plan(const Arguments& arguments, const Options& options,
                                std::optional<conv_transpose3d::Path> path) {
  const auto convolution = conv_transpose3d::problem_of(arguments.convolution, options.convolution);
  return kernel::make_backward_plan({convolution, options.pool, options.epsilon},
                                    target_of(arguments.convolution.input.device()), path);
}

void backward(const BackwardPlan& plan, const Arguments& arguments, const at::Tensor& upstream,
              const Arguments& gradients, const at::Tensor& workspace, const at::Tensor& means) {
  const at::Tensor& input = arguments.convolution.input;
  const c10::DeviceGuard guard(input.device());
  Pointers pointers(kName, input.device(), input.scalar_type());
  kernel::Buffers buffers = buffers_of(pointers, arguments, plan.problem);
  buffers.convolution.workspace = pointers.workspace(workspace, plan.workspace_bytes);
  kernel::Gradients own{
      conv_transpose3d::gradients_of(pointers, arguments.convolution, plan.problem.convolution, gradients.convolution),
      pointers.gradient("the offset's gradient", gradients.offset, {}),
      pointers.gradient("the gain's gradient", gradients.gain, arguments.gain.sizes()),
      pointers.gradient("the shift's gradient", gradients.shift, arguments.shift.sizes()),
  };
  own.convolution.output = pointers.required<void>("the output's gradient", upstream,
                                                   of_rank(kernel::output_shape(plan.problem), input.dim()));
  buffers.means =
      means.defined() ? pointers.result<void>("the windows' means", means, upstream.sizes().vec()) : nullptr;
  kernel::backward(plan, buffers, own, queue_of(input.device()).stream);
}

}  // namespace assay::operators::deconv_norm_pool_gelu
