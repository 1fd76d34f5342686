#include "assay/harness/inputs/generate.hpp"

#include <ATen/ops/empty.h>

#include <cmath>

#include "assay/harness/base/random.hpp"
#include "assay/harness/core/device.hpp"

namespace assay {
namespace {

/// A signed distribution about as large as `stock`, or of a plain size where `stock` is all zeros.
Distribution signed_like(const Distribution& stock, double scale) {
  constexpr double kPlainSize = 0.5;
  const double size = stock.draw == Draw::kUniform
                          ? std::max(std::abs(stock.center), std::abs(stock.center + stock.spread)) * 0.5625
                          : std::abs(stock.center) + std::abs(stock.spread);
  return Distribution::normal(0, (size > 0 ? size : kPlainSize) * scale);
}

Distribution distribution_of(const Input& input, const Family& family) {
  if (!family.activations || input.role == Role::kFixed) {
    return input.stock;
  }
  if (input.role == Role::kMask) {
    return {.draw = family.sparse_masks ? Draw::kSparseMask : Draw::kMask, .center = 0, .spread = 0.7};
  }
  if (!at::isFloatingType(input.dtype)) {
    return input.stock;
  }
  if (input.role == Role::kActivation || family.is_integral()) {
    return *family.activations;
  }
  switch (input.role) {
    case Role::kGain:
      return Distribution::uniform(0.5, 1.5);
    case Role::kWeight:
      return signed_like(input.stock, family.weight_scale);
    case Role::kBias:
      return family.biases.value_or(signed_like(input.stock, family.bias_scale));
    default:
      return signed_like(input.stock, 1);
  }
}

/// Exact up to 10^22, and one division below 1, unlike std::pow.
double power_of_ten(int exponent) {
  double power = 1;
  for (int i = 0; i < std::abs(exponent); ++i) {
    power *= 10;
  }
  return exponent < 0 ? 1 / power : power;
}

void add_scales(Recipe& recipe, const Input& input, const Family& family) {
  const int axis = family.scaled_axis(input);
  if (axis == kNoAxis) {
    return;
  }
  const bool inverse = family.scaling == Scaling::kInputChannels && input.role == Role::kWeight;
  const int decades = inverse ? -family.decades : family.decades;
  recipe.scales = {power_of_ten(decades), power_of_ten(-decades), 1, power_of_ten(-decades / 2),
                   power_of_ten(decades / 2)};
  recipe.scale_extent = input.shape[axis];
  recipe.scale_stride = element_count(at::IntArrayRef(input.shape).slice(axis + 1));
}

void add_specials(Recipe& recipe, const Input& input, const Family& family) {
  if (input.role != Role::kActivation || !at::isFloatingType(input.dtype)) {
    return;
  }
  // Few, so that most outputs stay finite. One touches another sample, whose padding would pick it up: NaN ends the
  // first sample, and infinity starts the last.
  constexpr int64_t kElementsEach = 16;
  const int64_t count = element_count(input.shape);
  const int64_t sample = input.batch_axis == 0 ? count / input.shape[0] : count;
  const int64_t border = family.special == Special::kNan ? sample - 1 : count - sample;
  Random random(derive_key(recipe.key, "specials"));
  recipe.special = family.special;
  recipe.special_share = family.special_share;
  recipe.special_positions = {
      random.between(0, count - 1),
      count >= 2 * kElementsEach ? border : -1,
      count >= 3 * kElementsEach ? random.between(0, count - 1) : -1,
  };
}

at::Tensor generate(const Input& input, const Family& family, uint64_t seed, at::Device device) {
  const at::Tensor values = at::empty(input.shape, at::device(device).dtype(at::kFloat));
  if (values.numel() > 0) {
    Recipe recipe{
        .key = derive_key(derive_key(random_bits(seed, 0), family.name), input.name),
        .distribution = distribution_of(input, family),
        .row_length = input.shape.empty() ? 1 : input.shape.back(),
    };
    add_scales(recipe, input, family);
    add_specials(recipe, input, family);
    generate_values(queue_of(values.device()), recipe, values.data_ptr<float>(), values.numel());
  }
  return values.to(input.dtype);
}

}  // namespace

Tensors generate_inputs(const Problem& problem, const Family& family, uint64_t seed, at::Device device) {
  Tensors inputs;
  for (const Input& input : problem.inputs) {
    inputs.push_back(generate(input, family, seed, device));
  }
  if (family.adjust) {
    family.adjust(problem, inputs);
  }
  return inputs;
}

}  // namespace assay
