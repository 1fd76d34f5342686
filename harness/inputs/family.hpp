// Input families: designed kinds of values, each aimed at a kind of fault.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "assay/harness/spec/problem.hpp"

namespace assay {

/// The axis along which magnitudes cycle through powers of ten.
enum class Scaling : uint8_t {
  kNone,
  kBatch,           ///< Activations, by sample.
  kOutputChannels,  ///< Weights and biases, by output channel.
  kInputChannels,   ///< Activations by input channel, and weights by the inverse.
};

struct Family {
  std::string name;
  /// The values of activations. If absent, every input takes its stock distribution.
  std::optional<Distribution> activations;
  double bias_scale = 1;
  double weight_scale = 1;
  Scaling scaling = Scaling::kNone;
  /// Scales run from 10^-decades to 10^decades.
  int decades = 6;
  /// Planted in up to three places of each activation, and in `special_share` of the others.
  Special special = Special::kNone;
  double special_share = 0;
  /// Masks have empty rows and long empty stretches.
  bool sparse_masks = false;
  bool needs_float32_range = false;
  /// Optional. Changes the finished inputs, with exactly rounded arithmetic only.
  std::function<void(const Problem&, Tensors&)> adjust;
  /// Large cases meet only such families, unless others are asked for.
  bool on_large_cases = false;
  /// The values of biases. If absent, they are about as large as their stock values, times `bias_scale`.
  std::optional<Distribution> biases;

  /// Whether all inputs are small whole numbers.
  [[nodiscard]] bool is_integral() const { return activations && activations->draw == Draw::kIntegers; }

  /// False if the precision's format cannot hold its values.
  [[nodiscard]] bool fits(Precision precision) const { return precision != Precision::kFp16 || !needs_float32_range; }

  /// False if the problem lacks the axes or inputs that set this family apart.
  [[nodiscard]] bool applies_to(const Problem& problem) const;

  /// The axis of `input` that `scaling` runs along, or kNoAxis.
  [[nodiscard]] int scaled_axis(const Input& input) const;
};

inline constexpr const char* kStockFamily = "stock";
/// Signed normal values: the family of goldens, and the one on which precisions are told apart.
inline constexpr const char* kNormalFamily = "normal";

/// Whether the family of this name is one of those that are designed to be hard.
inline bool is_extreme(std::string_view family) { return family != kStockFamily && family != kNormalFamily; }

std::vector<Family> standard_families();

}  // namespace assay
