#include "assay/harness/inputs/extra_families.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace assay {
namespace {

/// In deviations: no random value reaches it.
constexpr double kExtreme = 8;
constexpr double kModerateSize = 4;
constexpr double kBiasSize = 8;

Tensors in_role(Role role, const Problem& problem, const Tensors& inputs) {
  Tensors found;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (problem.inputs[i].role == role && inputs[i].is_floating_point() && inputs[i].numel() > 0) {
      found.push_back(inputs[i]);
    }
  }
  return found;
}

/// Puts the last element beyond all others. It stays random, so that it does not cancel with another input's.
void end_with_an_extreme(const at::Tensor& values, double deviation) {
  const at::Tensor last = values.view(-1).select(0, -1);
  last.abs_().mul_(std::copysign(kExtreme / 2, deviation)).add_(kExtreme * deviation);
}

/// The first element becomes the highest, and the first of each second line the lowest in that line. They are only just
/// so: a large first value would spoil the honest variance that takes it as its pivot.
void begin_with_extremes(const at::Tensor& values, double deviation) {
  constexpr double kJustBeyond = 6;
  const auto set = [&](int64_t index, double size) {
    values.view(-1).select(0, index).abs_().mul_(std::copysign(1 / kExtreme, size)).add_(kJustBeyond * size);
  };
  set(0, deviation);
  for (int64_t axis = 0; axis < values.dim(); ++axis) {
    if (values.size(axis) > 1) {
      set(values.stride(axis), -deviation);
    }
  }
}

void adjust_moderate(const Problem& problem, Tensors& inputs) {
  for (const at::Tensor& values : in_role(Role::kActivation, problem, inputs)) {
    begin_with_extremes(values, kModerateSize);
    end_with_an_extreme(values, -kModerateSize);
  }
  // No bias is so small that bfloat16 would hide its loss.
  for (const at::Tensor& values : in_role(Role::kBias, problem, inputs)) {
    values.add_(values.sign(), kBiasSize / 4);
  }
}

/// The exponent of a power of two near the root of `extent`.
int half_the_bits(int64_t extent) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(extent - 1))) / 2; }

// A variance may take the first value as its pivot, and then loses float32's bits to it.
constexpr int kMostAtTheStart = 2;

/// A 16-bit result has such bits to spare, and would not show that a long row lacks a term of the usual size.
void enlarge_starts_of_rows(const at::Tensor& values) {
  constexpr int64_t kLongRow = 512;
  const at::ScalarType dtype = values.scalar_type();
  if ((dtype != at::kHalf && dtype != at::kBFloat16) || values.dim() == 0 || values.size(-1) <= kLongRow) {
    return;
  }
  const int exponent = std::min(half_the_bits(values.size(-1)), dtype == at::kHalf ? 4 : 6);
  const at::Tensor starts = values.select(-1, 0);
  // None is left near 0.
  starts.add_(starts.sign()).mul_(std::ldexp(0.5, exponent - kMostAtTheStart));
}

/// The last index of each axis gets about as much of the sum of squares as all the others.
void enlarge_edges(const at::Tensor& values) {
  enlarge_starts_of_rows(values);
  int corner = 0;
  for (const int64_t extent : values.sizes()) {
    corner += half_the_bits(extent);
  }
  // Half of the range lies below 1, so that float16 holds it.
  const int inside = -corner / 2;
  values.mul_(std::ldexp(1.0, inside));
  for (int64_t axis = 0; axis < values.dim(); ++axis) {
    const int exponent = half_the_bits(values.size(axis));
    values.select(axis, 0).mul_(std::ldexp(1.0, std::min(exponent, kMostAtTheStart)));
    values.select(axis, -1).mul_(std::ldexp(1.0, exponent));
  }
  end_with_an_extreme(values, std::ldexp(1.0, corner + inside));
}

void adjust_edges(const Problem& problem, Tensors& inputs) {
  std::ranges::for_each(in_role(Role::kActivation, problem, inputs), enlarge_edges);
}

/// A mask that spares both ends, and a share of the other places. The standard normal values decide which.
at::Tensor outside_of_share(const at::Tensor& normal, double share) {
  constexpr int64_t kEnd = 4096;
  const at::Tensor outside = normal.roll(2).to(at::kFloat).abs_().div_(std::numbers::sqrt2).erf_().gt(share);
  outside.slice(0, 0, kEnd).fill_(false);
  outside.slice(0, -kEnd).fill_(false);
  return outside;
}

/// Sizes so near 1 that `kMostFactors` of them stay in float32's range, in any order. Nearer still, 16 bits would hold
/// only a few of them, and would round them all alike. So the other factors of a longer product are exactly 1 or -1.
void bring_near_one(const at::Tensor& values, int64_t factors) {
  constexpr double kSpread = 0x1p-5;
  constexpr double kMostFactors = 0x1p17;
  // With this mean, the logarithms have none.
  constexpr double kMean = 1 + kSpread * kSpread / 2;
  const at::Tensor flat = values.view(-1);
  const at::Tensor sizes = flat.roll(1).to(at::kFloat).mul_(kSpread).add_(kMean);
  if (const double share = kMostFactors / static_cast<double>(std::min(factors, flat.numel())); share < 1) {
    sizes.masked_fill_(outside_of_share(flat, share), 1);
  }
  flat.copy_(sizes.copysign_(flat));
  // The first element is the lowest and the farthest from 0, which it is in no other family.
  flat.select(0, 0).abs_().mul_(-2);
}

void adjust_products(const Problem& problem, Tensors& inputs) {
  for (const at::Tensor& values : in_role(Role::kActivation, problem, inputs)) {
    bring_near_one(values, problem.factors);
  }
}

}  // namespace

std::vector<Family> extra_families() {
  constexpr Distribution kSigned = Distribution::normal(0, 1);
  return {
      {.name = "strong_weights", .activations = kSigned, .weight_scale = 3},
      // Only its biases carry such values past a norm.
      {
          .name = "moderate",
          .activations = Distribution::normal(0, kModerateSize),
          .adjust = adjust_moderate,
          .biases = Distribution::normal(0, kBiasSize),
      },
      {.name = "edges", .activations = kSigned, .adjust = adjust_edges},
      {.name = "products", .activations = kSigned, .adjust = adjust_products},
  };
}

}  // namespace assay
