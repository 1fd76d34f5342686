#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace assay {

/// An accuracy that a check enforces, from the strictest to the loosest. It does not prescribe an instruction.
enum class Precision : uint8_t { kExact, kFp32, kTf32, kFp16, kBf16 };

inline constexpr std::array kAllPrecisions{Precision::kExact, Precision::kFp32, Precision::kTf32, Precision::kFp16,
                                           Precision::kBf16};

/// From the next looser one to the loosest.
constexpr std::span<const Precision> looser_than(Precision precision) {
  return std::span(kAllPrecisions).subspan(static_cast<size_t>(precision) + 1);
}

std::string name_of(Precision precision);
Precision parse_precision(std::string_view name);

/// All names, separated by spaces. For Python, before it has loaded PyTorch.
extern "C" const char* assay_precision_names();

/// Whether LibTorch's own operators may use TF32.
constexpr bool allows_tf32(Precision precision) { return precision >= Precision::kTf32; }

/// Whether tensors themselves may be stored in 16 bits, beyond the operands of matrix products.
constexpr bool stores_halves(Precision precision) { return precision >= Precision::kFp16; }

/// The bits after the point that a number keeps in this precision's format.
constexpr int fraction_bits(Precision precision) {
  if (precision <= Precision::kFp32) {
    return 23;
  }
  return precision == Precision::kBf16 ? 7 : 10;
}

/// The largest relative error of rounding to that format.
constexpr double rounding_unit(Precision precision) {
  return 1.0 / static_cast<double>(int64_t{2} << fraction_bits(precision));
}

}  // namespace assay
