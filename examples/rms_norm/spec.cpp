#include <assay/harness/spec/registry.hpp>

#include "rms_norm.hpp"

namespace {

assay::Tensors reference(const assay::Tensors& inputs) {
  const at::Tensor& x = inputs[0];
  return {x * (x.square().mean(-1, /*keepdim=*/true) + kEpsilon).rsqrt() * inputs[1]};
}

template <typename T>
void launch(assay::Call& call) {
  const at::Tensor x = call.inputs[0].contiguous();
  const at::Tensor gain = call.inputs[1].contiguous();
  const RmsNorm<T> norm{static_cast<const T*>(x.data_ptr()), static_cast<const T*>(gain.data_ptr()),
                        static_cast<T*>(call.outputs[0].data_ptr()), x.size(0), x.size(1)};
  call.device.is_cuda() ? norm.launch(call.stream) : norm.run_on_cpu();
}

template <at::ScalarType Dtype>
assay::Problem problem(const assay::Params& params) {
  const assay::Shape shape{params.integer("rows"), params.integer("width")};
  return {
      .inputs = {{.name = "x", .shape = shape, .dtype = Dtype, .batch_axis = 0},
                 {"gain", {shape[1]}, assay::Role::kGain, Dtype, assay::Distribution::constant(1)}},
      .outputs = {{.name = "y", .shape = shape, .dtype = Dtype, .batch_axis = 0}},
      .reference = reference,
      .flops = 4.0 * static_cast<double>(shape[0] * shape[1]),
  };
}

template <typename T>
assay::Spec make_spec() {
  constexpr bool kFloat = std::is_same_v<T, float>;
  return {
      .name = kFloat ? "rms_norm" : "rms_norm_bf16",
      .parameters = {{"rows", "", "rows to normalize"}, {"width", "", "elements of a row"}},
      .precisions = {kFloat ? assay::Precision::kFp32 : assay::Precision::kBf16},
      .problem = problem < kFloat ? at::kFloat : at::kBFloat16 >,
      .cases = {{.name = "small", .params = "rows=8 width=128", .benchmark = true},
                {.name = "odd", .params = "rows=5 width=77", .layout = assay::Layout::kMisaligned},
                {.name = "wide", .params = "rows=512 width=4096", .size = assay::Size::kLarge, .benchmark = true}},
      .candidates = {{.name = "warp_per_row", .run = launch<T>, .on_cpu = true}},
  };
}

const assay::Registration kFloat32(make_spec<float>);
const assay::Registration kBfloat16(make_spec<__nv_bfloat16>);

}  // namespace
