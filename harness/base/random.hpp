// Counter-based random numbers in integer arithmetic: a seed gives the same bits on every device.
// Goldens depend on every constant here.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "assay/kernels/common/host_device.hpp"

namespace assay {

/// Output number `counter` of the SplitMix64 generator seeded with `key`.
ASSAY_HOST_DEVICE constexpr uint64_t random_bits(uint64_t key, uint64_t counter) {
  uint64_t z = key + (counter + 1) * 0x9E3779B97F4A7C15U;
  z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9U;
  z = (z ^ (z >> 27U)) * 0x94D049BB133111EBU;
  return z ^ (z >> 31U);
}

/// A multiple of 2^-24 in [0, 1).
ASSAY_HOST_DEVICE constexpr double to_unit(uint64_t bits) { return static_cast<double>(bits >> 40U) * 0x1p-24; }

/// The key of an independent stream, named `label`.
constexpr uint64_t derive_key(uint64_t key, std::string_view label) {
  for (const char letter : label) {
    key = random_bits(key, static_cast<unsigned char>(letter));
  }
  return random_bits(key, 0);
}

/// One stream read in order, for drawing shapes and parameters.
class Random {
 public:
  explicit Random(uint64_t key) : key_(key) {}

  uint64_t bits() { return random_bits(key_, counter_++); }

  /// From `low` to `high`, both included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(bits() % static_cast<uint64_t>(high - low + 1));
  }

  bool chance(double probability) { return to_unit(bits()) < probability; }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return *(choices.begin() + bits() % choices.size());
  }

 private:
  uint64_t key_;
  uint64_t counter_ = 0;
};

}  // namespace assay
