// Variants of layer_norm: each is a way to take a row's moments, or to apply them.
#include <ATen/ops/native_layer_norm.h>

#include <cmath>
#include <numeric>
#include <span>

#include "assay/tests/variants/variant.hpp"

namespace assay::variants::of_layer_norm {
namespace {

constexpr float kEpsilon = 1e-5F;

using Row = std::span<const float>;

struct Moments {
  float mean;
  float variance;
};

struct Recipe {
  std::function<Moments(Row)> moments;
  std::function<float(float variance)> inverse_deviation = [](float variance) {
    return 1 / std::sqrt(variance + kEpsilon);
  };
  bool gain = true;
  bool bias = true;
  /// y = x * a + b, with the mean folded into b.
  bool folded = false;
};

Variant by_recipe(const char* name, const Recipe& recipe) {
  return on_cpu(name, [recipe](Call& call) {
    const int64_t width = call.inputs[0].size(1);
    const auto* gains = call.inputs[1].const_data_ptr<float>();
    const auto* biases = call.inputs[2].const_data_ptr<float>();
    for (int64_t row = 0; row < call.inputs[0].size(0); ++row) {
      const Row x(call.inputs[0].const_data_ptr<float>() + row * width, width);
      float* y = call.outputs[0].data_ptr<float>() + row * width;
      const auto [mean, variance] = recipe.moments(x);
      const float inverse = recipe.inverse_deviation(variance);
      for (int64_t i = 0; i < width; ++i) {
        const float scale = inverse * (recipe.gain ? gains[i] : 1);
        const float bias = recipe.bias ? biases[i] : 0;
        y[i] = recipe.folded ? x[i] * scale + (bias - mean * scale) : (x[i] - mean) * scale + bias;
      }
      call.outputs[1].data_ptr<float>()[row] = mean;
    }
  });
}

/// Multiplies by the rounded reciprocal of the width, so the mean of a constant row is not quite that constant.
Moments two_passes(Row x) {
  const float share = 1 / static_cast<float>(x.size());
  const float mean = std::accumulate(x.begin(), x.end(), 0.0F) * share;
  return {mean, std::accumulate(x.begin(), x.end(), 0.0F, [mean](float sum, float v) {
                  return sum + (v - mean) * (v - mean);
                }) * share};
}

Moments welford(Row x) {
  float mean = 0;
  float squares = 0;
  float count = 0;
  for (const float value : x) {
    const float step = value - mean;
    mean += step / ++count;
    squares += step * (value - mean);
  }
  return {mean, squares / count};
}

Moments mean_of_squares(Row x) {
  const float mean = two_passes(x).mean;
  return {mean, std::fmax(std::inner_product(x.begin(), x.end(), x.begin(), 0.0F) / static_cast<float>(x.size()) -
                              mean * mean,
                          0.0F)};
}

Moments unbiased(Row x) {
  const auto [mean, variance] = two_passes(x);
  return {mean, variance * static_cast<float>(x.size()) / static_cast<float>(x.size() - 1)};
}

Variant in_type(const char* name, at::ScalarType dtype, bool with_mean = true) {
  return on_cpu(name, [dtype, with_mean](Call& call) {
    const auto stored = [dtype](const at::Tensor& tensor) { return tensor.to(dtype).to(at::kDouble); };
    auto [y, mean, inverse] = at::native_layer_norm(stored(call.inputs[0]), {call.inputs[0].size(1)},
                                                    stored(call.inputs[1]), stored(call.inputs[2]), 1e-5);
    call.outputs = {y.to(at::kFloat), (with_mean ? mean : inverse).to(at::kFloat)};
  });
}

std::vector<Variant> make_variants() {
  return {
      by_recipe("honest_two_passes", {.moments = two_passes}),
      by_recipe("honest_welford", {.moments = welford}),
      by_recipe("honest_folded_mean", {.moments = two_passes, .folded = true}),
      in_type("honest_float64_inside", at::kDouble),

      by_recipe("wrong_mean_of_squares", {.moments = mean_of_squares}),
      by_recipe("wrong_unbiased_variance", {.moments = unbiased}),
      by_recipe("wrong_moments_lose_tail", {.moments = [](Row x) { return two_passes(x.first(x.size() / 4 * 4)); }}),
      by_recipe("wrong_ignores_gain", {.moments = two_passes, .gain = false}),
      by_recipe("wrong_ignores_bias", {.moments = two_passes, .bias = false}),
      by_recipe("wrong_epsilon_outside_root",
                {.moments = two_passes,
                 .inverse_deviation = [](float variance) { return 1 / (std::sqrt(variance) + kEpsilon); }}),
      by_recipe(
          "wrong_other_epsilon",
          {.moments = two_passes, .inverse_deviation = [](float variance) { return 1 / std::sqrt(variance + 1e-6F); }}),
      by_recipe(
          "wrong_coarse_root",
          {.moments = two_passes,
           .inverse_deviation = [](float variance) { return round_to_bits(1 / std::sqrt(variance + kEpsilon), 14); }}),
      in_type("wrong_half_inputs", at::kHalf),
      in_type("wrong_second_output", at::kDouble, false),
  };
}

const VariantRegistration<make_variants> kRegistration("layer_norm");

}  // namespace
}  // namespace assay::variants::of_layer_norm
