#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace assay {

/// An accuracy that a check enforces, from the strictest to the loosest. It does not prescribe an instruction.
enum class Precision : uint8_t { kExact, kFp32, kTf32, kFp16, kBf16 };

std::string name_of(Precision precision);
Precision parse_precision(std::string_view name);

/// Whether tensors themselves may be stored in 16 bits, beyond the operands of matrix products.
constexpr bool stores_halves(Precision precision) { return precision >= Precision::kFp16; }

}  // namespace assay
