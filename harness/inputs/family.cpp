#include "assay/harness/inputs/family.hpp"

#include <algorithm>

namespace assay {

int Family::scaled_axis(const Input& input) const {
  const bool activation = input.role == Role::kActivation;
  const bool weight = input.role == Role::kWeight;
  switch (scaling) {
    case Scaling::kBatch:
      return activation ? input.batch_axis : kNoAxis;
    case Scaling::kOutputChannels:
      return weight || input.role == Role::kBias || input.role == Role::kGain ? input.output_channel_axis : kNoAxis;
    case Scaling::kInputChannels:
      return activation || weight ? input.input_channel_axis : kNoAxis;
    default:
      return kNoAxis;
  }
}

bool Family::applies_to(const Problem& problem) const {
  const auto is_scaled = [this](const Input& input) { return scaled_axis(input) != kNoAxis; };
  const auto is_mask = [](const Input& input) { return input.role == Role::kMask; };
  return (scaling == Scaling::kNone || std::ranges::any_of(problem.inputs, is_scaled)) &&
         (!sparse_masks || std::ranges::any_of(problem.inputs, is_mask));
}

std::vector<Family> standard_families() {
  constexpr Distribution kSigned = Distribution::normal(0, 1);
  const auto negative = [](double size) { return Distribution{Draw::kMagnitude, -size / 8, -size}; };
  // Biases shrink with the smallest activations, which they would otherwise drown.
  return {
      {.name = kStockFamily, .on_large_cases = true},
      {.name = kNormalFamily, .activations = kSigned, .on_large_cases = true},
      {.name = "negative", .activations = negative(1)},
      {.name = "tiny", .activations = Distribution::normal(0, 1e-9), .bias_scale = 1e-9, .needs_float32_range = true},
      {.name = "huge", .activations = Distribution::normal(0, 1e6), .needs_float32_range = true},
      {.name = "huge_negative", .activations = negative(1e6), .needs_float32_range = true},
      {
          .name = "batch_scales",
          .activations = kSigned,
          .bias_scale = 1e-6,
          .scaling = Scaling::kBatch,
          .needs_float32_range = true,
      },
      {.name = "output_scales",
       .activations = kSigned,
       .scaling = Scaling::kOutputChannels,
       .needs_float32_range = true},
      {.name = "input_scales", .activations = kSigned, .scaling = Scaling::kInputChannels, .needs_float32_range = true},
      {.name = "offset", .activations = Distribution::normal(1000, 1)},
      {.name = "integers", .activations = Distribution::integers(-3, 3)},
      {.name = "ties", .activations = Distribution{Draw::kTies, 0, 1}},
      {.name = "nan", .activations = kSigned, .special = Special::kNan},
      {.name = "infinity", .activations = kSigned, .special = Special::kInfinity},
      {.name = "masks", .activations = kSigned, .sparse_masks = true},
  };
}

}  // namespace assay
