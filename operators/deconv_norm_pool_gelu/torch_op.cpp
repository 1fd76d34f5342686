#include "assay/operators/common/torch_op.hpp"

#include "assay/operators/deconv_norm_pool_gelu/binding.hpp"

namespace assay::operators::deconv_norm_pool_gelu {
namespace {

at::Tensor block(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                 const at::Tensor& offset, const at::Tensor& gain, const at::Tensor& shift, at::IntArrayRef pool,
                 at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef output_padding, int64_t groups,
                 at::IntArrayRef dilation, double epsilon, PrecisionName precision) {
  const Arguments arguments{{input, weight, bias.value_or(at::Tensor())}, offset, gain, shift};
  const Options options{
      .convolution = {triple("stride", stride), triple("padding", padding), triple("output_padding", output_padding),
                      triple("dilation", dilation), groups, accuracy_for(precision, at::Float32Op::CONV)},
      .pool = triple("pool", pool),
      .epsilon = static_cast<float>(epsilon),
  };
  const Plan plan = make_plan(arguments, options);
  at::Tensor output = at::empty(of_rank(plan.output_shape, input.dim()), input.options());
  run(arguments, options, output, workspace_beside(input, plan.workspace_bytes));
  return output;
}

TORCH_LIBRARY_FRAGMENT(assay, library) {  // NOLINT: LibTorch's registration macro
  define_op<&block>(library, "deconv_norm_pool_gelu",
                    "(Tensor input, Tensor weight, Tensor? bias, Tensor offset, Tensor gain, Tensor shift, "
                    "int[3] pool, int[3] stride=1, int[3] padding=0, int[3] output_padding=0, int groups=1, "
                    "int[3] dilation=1, float eps=1e-05, str? precision=None) -> Tensor");
}

}  // namespace
}  // namespace assay::operators::deconv_norm_pool_gelu
