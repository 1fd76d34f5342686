#include "assay/operators/common/torch_op.hpp"

#include "assay/operators/conv_transpose3d/binding.hpp"

namespace assay::operators::conv_transpose3d {
namespace {

at::Tensor convolve(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef output_padding, int64_t groups,
                    at::IntArrayRef dilation, PrecisionName precision) {
  const Arguments arguments{input, weight, bias.value_or(at::Tensor())};
  const Options options{triple("stride", stride),
                        triple("padding", padding),
                        triple("output_padding", output_padding),
                        triple("dilation", dilation),
                        groups,
                        accuracy_for(precision, at::Float32Op::CONV)};
  const Plan plan = make_plan(arguments, options);
  at::Tensor output = at::empty(of_rank(plan.output_shape, input.dim()), input.options());
  run(arguments, options, output, workspace_beside(input, plan.workspace_bytes));
  return output;
}

TORCH_LIBRARY_FRAGMENT(assay, library) {  // NOLINT: LibTorch's registration macro
  define_op<&convolve>(library, "conv_transpose3d",
                       "(Tensor input, Tensor weight, Tensor? bias=None, int[3] stride=1, int[3] padding=0, "
                       "int[3] output_padding=0, int groups=1, int[3] dilation=1, str? precision=None) -> Tensor");
}

}  // namespace
}  // namespace assay::operators::conv_transpose3d
