// Variants of triangle_attention. The wrong ones differ from `honest_step_by_step` in one point each.
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>

#include <cmath>

#include "assay/operators/triangle_attention/spec.hpp"
#include "assay/tests/variants/rounding.hpp"
#include "assay/tests/variants/variant.hpp"

namespace assay::variants::of_triangle_attention {
namespace {

namespace op = operators::triangle_attention;

using Softmax = at::Tensor (*)(const at::Tensor& scores);

at::Tensor plain_softmax(const at::Tensor& scores) { return scores.softmax(-1); }

at::Tensor softmax_from_log_sum(const at::Tensor& scores) { return scores.log_softmax(-1).exp(); }

at::Tensor softmax_without_maximum(const at::Tensor& scores) { return scores.exp() / scores.exp().sum(-1, true); }

at::Tensor softmax_without_nan(const at::Tensor& scores) { return scores.softmax(-1).nan_to_num(); }

at::Tensor softmax_of_whole_tiles(const at::Tensor& scores) {
  const at::Tensor kept = scores.clone();
  kept.slice(-1, std::max<int64_t>(scores.size(-1) / 32, 1) * 32).fill_(-INFINITY);
  return kept.softmax(-1);
}

/// An online softmax that subtracts the first tile's maximum even when that is minus infinity.
at::Tensor softmax_trusting_first_tile(const at::Tensor& scores) {
  const at::Tensor first_tile_masked = scores.slice(-1, 0, 4).isneginf().all(-1, true);
  return scores.softmax(-1).masked_fill(first_tile_masked, NAN);
}

struct Steps {
  at::ScalarType dtype = at::kFloat;
  Rounding operand = unrounded;
  Softmax softmax = plain_softmax;
  bool scales_queries_first = false;
  bool masks = true;
  bool transposes_mask = false;
  bool transposes_bias = false;
  bool row_mask_is_infinite = false;
  bool has_gain = true;
  bool scales_by_all_channels = false;
};

at::Tensor masked(const Steps& steps, const at::Tensor& scores, const at::Tensor& mask, op::Masking masking) {
  const at::Tensor hidden = (steps.transposes_mask ? mask.mT() : mask) == 0;
  if (masking == op::Masking::kQueryKey) {
    return scores.masked_fill(hidden.unsqueeze(1).unsqueeze(1), -INFINITY);
  }
  return scores.masked_fill(hidden.unsqueeze(2).unsqueeze(2), steps.row_mask_is_infinite ? -INFINITY : -1e9F);
}

at::Tensor compute(const Steps& steps, const op::Arguments& a, const op::Options& options) {
  const auto oriented = [&](const at::Tensor& tensor) { return options.ending ? tensor.transpose(1, 2) : tensor; };
  const auto linear = [&](const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias = {}) {
    return at::linear(steps.operand(input), steps.operand(weight), bias);
  };
  const auto product = [&](const at::Tensor& left, const at::Tensor& right) {
    return steps.operand(left).matmul(steps.operand(right));
  };
  const int64_t channels = a.pairs.size(-1);
  const int64_t heads = a.bias.size(0);
  const int64_t width = channels / heads;
  const at::Tensor x = at::layer_norm(oriented(a.pairs), {channels}, steps.has_gain ? a.gain : at::Tensor(), a.shift);
  const auto by_head = [&](const at::Tensor& weight) {
    return linear(x, weight).unflatten(-1, {heads, width}).transpose(2, 3);
  };
  const double scale = 1 / std::sqrt(static_cast<double>(steps.scales_by_all_channels ? channels : width));
  const at::Tensor bias = linear(x, a.bias).permute({0, 3, 1, 2}).unsqueeze(1);
  at::Tensor scores = steps.scales_queries_first ? product(by_head(a.query) * scale, by_head(a.key).mT())
                                                 : product(by_head(a.query), by_head(a.key).mT()) * scale;
  scores = scores + (steps.transposes_bias ? bias.mT() : bias);
  if (a.mask.defined() && steps.masks) {
    scores = masked(steps, scores, oriented(a.mask), options.masking);
  }
  const at::Tensor attended = product(steps.softmax(scores), by_head(a.value)).transpose(2, 3).flatten(-2);
  return oriented(linear(attended * linear(x, a.gate, a.gate_bias).sigmoid(), a.out, a.out_bias));
}

Variant by(const char* name, const Steps& steps) {
  return on_cpu(name, [steps](Call& call) {
    const op::Arguments arguments = op::arguments_of(converted(call.inputs, steps.dtype));
    call.outputs = converted({compute(steps, arguments, op::options_of(call.params))}, at::kFloat);
  });
}

std::vector<Variant> make_variants() {
  using enum Precision;
  return {
      by("honest_step_by_step", {}),
      by("honest_float64_inside", {.dtype = at::kDouble}),
      by("honest_log_sum_and_scaled_queries", {.softmax = softmax_from_log_sum, .scales_queries_first = true}),
      by("honest_tf32", {.operand = rounded_to_tf32}).at(kTf32),

      by("wrong_tf32_at_fp32", {.operand = rounded_to_tf32}),
      by("wrong_bf16_at_tf32", {.operand = rounded_to_bf16}).at(kTf32),
      by("wrong_half_range_at_tf32", {.operand = rounded_to_fp16}).at(kTf32),
      by("wrong_exp_overflows", {.softmax = softmax_without_maximum}),
      by("wrong_masked_rows_give_zero", {.softmax = softmax_without_nan}).at(kTf32),
      by("wrong_loses_last_tile", {.softmax = softmax_of_whole_tiles}).at(kTf32),
      by("wrong_first_tile_all_masked", {.softmax = softmax_trusting_first_tile}).at(kTf32),
      by("wrong_ignores_mask", {.masks = false}).at(kTf32),
      by("wrong_transposes_mask", {.transposes_mask = true}).at(kTf32),
      by("wrong_transposes_bias", {.transposes_bias = true}).at(kTf32),
      by("wrong_row_mask_is_infinite", {.row_mask_is_infinite = true}).at(kTf32),
      by("wrong_ignores_gain", {.has_gain = false}).at(kTf32),
      by("wrong_scales_by_all_channels", {.scales_by_all_channels = true}).at(kTf32),
  };
}

const VariantRegistration<make_variants> kRegistration("triangle_attention");

}  // namespace
}  // namespace assay::variants::of_triangle_attention
