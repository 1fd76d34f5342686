#include "assay/operators/common/torch_op.hpp"

#include <ATen/ops/avg_pool3d.h>
#include <ATen/ops/conv_transpose3d.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>

#include "assay/operators/common/autograd.hpp"
#include "assay/operators/deconv_norm_pool_gelu/binding.hpp"

namespace assay::operators::deconv_norm_pool_gelu {
namespace {

using at::IntArrayRef;
using at::Tensor;

Options options_from(IntArrayRef pool, IntArrayRef stride, IntArrayRef padding, IntArrayRef output_padding,
                     int64_t groups, IntArrayRef dilation, double epsilon, PrecisionName precision) {
  return {
      .convolution = {triple("stride", stride), triple("padding", padding), triple("output_padding", output_padding),
                      triple("dilation", dilation), groups, accuracy_for(precision, at::Float32Op::CONV)},
      .pool = triple("pool", pool),
      .epsilon = static_cast<float>(epsilon),
  };
}

template <bool WithMeans>
auto block(const Tensor& input, const Tensor& weight, const OptionalTensor& bias, const Tensor& offset,
           const Tensor& gain, const Tensor& shift, IntArrayRef pool, IntArrayRef stride, IntArrayRef padding,
           IntArrayRef output_padding, int64_t groups, IntArrayRef dilation, double epsilon, PrecisionName precision) {
  const Arguments arguments{{input, weight, bias.value_or(Tensor())}, offset, gain, shift};
  const Plan plan =
      make_plan(arguments, options_from(pool, stride, padding, output_padding, groups, dilation, epsilon, precision));
  Tensor output = at::empty(of_rank(plan.output_shape, input.dim()), input.options());
  const Tensor means = WithMeans ? at::empty_like(output) : Tensor();
  forward(plan, arguments, output, workspace_beside(input, plan.workspace_bytes), means);
  if constexpr (WithMeans) {
    return std::tuple(output, means);
  } else {
    return output;
  }
}

Tensors block_backward(const Tensor& upstream, const Wanted& wanted, const Tensor& input, const Tensor& weight,
                       const OptionalTensor& bias, const Tensor& offset, const Tensor& gain, const Tensor& shift,
                       IntArrayRef pool, IntArrayRef stride, IntArrayRef padding, IntArrayRef output_padding,
                       int64_t groups, IntArrayRef dilation, double epsilon, PrecisionName precision,
                       const OptionalTensor& means) {
  const Arguments arguments{{input, weight, bias.value_or(Tensor())}, offset, gain, shift};
  const BackwardPlan plan = make_backward_plan(
      arguments, options_from(pool, stride, padding, output_padding, groups, dilation, epsilon, precision));
  const Tensors g = empty_gradients({input, weight, arguments.convolution.bias, offset, gain, shift}, wanted);
  backward(plan, arguments, upstream, {{g[0], g[1], g[2]}, g[3], g[4], g[5]},
           workspace_beside(input, plan.workspace_bytes), means ? means->contiguous() : Tensor());
  return wanted_among(g, wanted);
}

/// It keeps the arguments, and then the windows' means or None.
Tensors block_and_keep(const Stack& a, Stack& kept) {
  const bool keeps = keeps_means(
      {.convolution = {a[0].toTensor(), a[1].toTensor()}, .gain = a[4].toTensor()},
      {.convolution = {.stride = triple("stride", a[7].toIntVector())}, .pool = triple("pool", a[6].toIntVector())});
  const Tensors results = call_operator(keeps ? "_deconv_norm_pool_gelu_with_means" : "deconv_norm_pool_gelu", a);
  kept = joined(a, {keeps ? c10::IValue(results[1]) : c10::IValue()});
  return {results[0]};
}

constexpr Passes kPasses{
    WithTorchErrors<&block_and_keep>::call,
    [](const Tensors& upstream, const Stack& kept, const Wanted& wanted) {
      return call_operator("deconv_norm_pool_gelu_backward", joined({upstream[0], wanted}, kept));
    },
    [](const Tensors& upstream, const Stack& a, const Wanted& wanted) {
      Tensors t;
      std::ranges::transform(std::span(a).first(wanted.size()), std::back_inserter(t), tensor_of);
      const Tensor convolved = at::conv_transpose3d(t[0], t[1], t[2], a[7].toIntVector(), a[8].toIntVector(),
                                                    a[9].toIntVector(), a[10].toInt(), a[11].toIntVector());
      const Tensor normalized = at::layer_norm(convolved.add(t[3]), t[4].sizes(), t[4], t[5], a[12].toDouble());
      // On the CPU, PyTorch has no pooling in 16 bits.
      const Tensor means = at::avg_pool3d(normalized.to(at::kFloat), a[6].toIntVector()).type_as(normalized);
      return differentiate({at::gelu(means)}, upstream, wanted_among(t, wanted));
    },
};

TORCH_LIBRARY_FRAGMENT(assay, library) {  // NOLINT: LibTorch's registration macro
  const std::string arguments =
      "Tensor input, Tensor weight, Tensor? bias, Tensor offset, Tensor gain, Tensor shift, int[3] pool, "
      "int[3] stride=1, int[3] padding=0, int[3] output_padding=0, int groups=1, int[3] dilation=1, float eps=1e-05, "
      "str? precision=None";
  define_op<&block<false>>(library, "deconv_norm_pool_gelu", "(" + arguments + ") -> Tensor");
  define_op<&block<true>>(library, "_deconv_norm_pool_gelu_with_means", "(" + arguments + ") -> (Tensor, Tensor)");
  define_op<&block_backward>(library, "deconv_norm_pool_gelu_backward",
                             "(Tensor gradient, bool[] wanted, " + arguments + ", Tensor? means=None) -> Tensor[]");
  define_backward(library, "deconv_norm_pool_gelu", kPasses);
  define_autocast(library, "deconv_norm_pool_gelu");
}

}  // namespace
}  // namespace assay::operators::deconv_norm_pool_gelu
