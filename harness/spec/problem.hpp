// One operator at one set of parameters: its tensors, its reference and its cost.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "assay/harness/core/elementwise.hpp"
#include "assay/harness/core/tensors.hpp"

namespace assay {

/// What an input means, which decides how the input families fill it.
enum class Role : uint8_t {
  kActivation,  ///< Data. Takes the family's distribution, scales and non-finite values.
  kState,       ///< Bounded data, such as a recurrent state. Signed, and of its stock size.
  kWeight,      ///< A factor of a product. Signed, and of its stock size.
  kBias,        ///< An addend. Never left at 0.
  kGain,        ///< A factor that starts at 1, such as a norm's weight. Never left there.
  kMask,        ///< Zeros and ones, without symmetry.
  kFixed,       ///< Always its stock distribution, and never shaken: labels and indices.
};

inline constexpr int kNoAxis = -1;

/// Where a tensor's elements lie.
struct Placement {
  Shape strides;
  /// Elements between an aligned address and the first one.
  int64_t offset = 0;
};

struct Input {
  std::string name;
  Shape shape;
  Role role = Role::kActivation;
  at::ScalarType dtype = at::kFloat;
  /// What the problem's own definition fills it with.
  Distribution stock = Distribution::uniform(0, 1);
  /// Samples along this axis are independent: a large case is split here.
  int batch_axis = kNoAxis;
  int input_channel_axis = kNoAxis;
  int output_channel_axis = kNoAxis;
  /// Overrides the case's layout.
  std::optional<Placement> placement;
  /// Its gradient is an output.
  bool is_differentiated = false;
  /// No other values are known to be valid, so the guards launch on these alone.
  bool keeps_values = false;
};

/// An input with the shape, type, strides and alignment of `tensor`.
Input describe_input(std::string name, const at::Tensor& tensor);

struct Output {
  std::string name;
  Shape shape;
  at::ScalarType dtype = at::kFloat;
  int batch_axis = kNoAxis;
  /// Each element is a sum of products of inputs, so small integers must give it exactly, at any precision.
  bool sums_products = false;
  /// The input that it overwrites, if the candidate works in place.
  std::optional<size_t> in_place_of;
  /// It has no batch axis, but is the sum of what each sample gives, as a weight's gradient is.
  bool sums_over_batch = false;
  /// At a kink or a tie, it may be that of either side.
  bool is_gradient = false;
  /// Whole numbers, flags or float8 values that come from computed ones. Each may lie on either side of a boundary that
  /// is within noise, and must else be equal.
  bool is_rounded = false;
  /// Each element is a copy of an input, so it must be exact at any precision.
  bool is_selected = false;
};

struct Problem {
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  Reference reference;
  /// Floating-point operations that the result needs, for TFLOP/s.
  double flops = 0;
  /// Bytes that must cross device memory, for GB/s. If 0, the size of all inputs and outputs.
  double bytes = 0;
  /// Elements of the reference's largest intermediate, over the whole batch, if it dwarfs inputs and outputs.
  double scratch_elements = 0;
  /// Optional. Gives the truth in place of `reference`, where that takes too much memory or too many launches.
  Reference frugal_reference;
  /// Optional. The bytes of inputs, outputs and scratch elements in a piece of the batch, if 128 MiB is too much.
  double piece_bytes = 0;
  /// Optional. The most input elements that the reference multiplies into one result.
  int64_t factors = 1;

  [[nodiscard]] double tensor_bytes() const;

  /// Throws InvalidArgument, in the name of `owner`, if the description contradicts itself.
  void validate(const std::string& owner) const;
};

}  // namespace assay
