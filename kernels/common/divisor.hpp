#pragma once

#include <bit>
#include <cstdint>

#include "assay/kernels/common/host_device.hpp"

namespace assay::kernels {

/// Divides by a positive number known at launch, with one multiplication and a shift, as CUTLASS's FastDivmod does.
/// Exact for all non-negative `int`.
class Divisor {
 public:
  struct Result {
    int quotient;
    int remainder;
  };

  explicit constexpr Divisor(int value)
      : value_(value),
        shift_(std::bit_width(static_cast<uint32_t>(value - 1))),
        multiplier_(static_cast<uint32_t>((((uint64_t{1} << shift_) - value) << 32U) / value + 1)) {}

  [[nodiscard]] ASSAY_HOST_DEVICE constexpr int value() const { return value_; }

  [[nodiscard]] ASSAY_HOST_DEVICE constexpr Result divide(int dividend) const {
    const auto high = static_cast<uint32_t>(uint64_t{static_cast<uint32_t>(dividend)} * multiplier_ >> 32U);
    const auto quotient = static_cast<int>((high + dividend) >> shift_);
    return {.quotient = quotient, .remainder = dividend - quotient * value_};
  }

 private:
  int value_;
  uint32_t shift_;
  uint32_t multiplier_;
};

}  // namespace assay::kernels
