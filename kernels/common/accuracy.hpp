#pragma once

#include <cstdint>

namespace assay::kernels {

/// How accurate a kernel's matrix products must be. Both keep the range of float32.
enum class Accuracy : uint8_t {
  kFp32,  ///< As float32 arithmetic.
  kTf32,  ///< Operands may be rounded to 10 fraction bits.
};

}  // namespace assay::kernels
