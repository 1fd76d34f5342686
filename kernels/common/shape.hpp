// Validation of sizes and workspaces, and strides of five-dimensional shapes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "assay/kernels/common/error.hpp"

namespace assay::kernels {

/// Limits a parameter to 32 bits, as PyTorch does, so that a product of two cannot overflow.
inline void require_in_range(const char* operation, const char* what, int64_t value, int64_t least,
                             const char* axis = nullptr) {
  constexpr int64_t kMax = std::numeric_limits<int32_t>::max();
  require(value >= least && value <= kMax, operation, ": ", what, " must be between ", least, " and ", kMax,
          ", but is ", value, axis == nullptr ? "" : concat(" along ", axis));
}

inline void require_addressable(const char* operation, const std::array<int64_t, 5>& shape) {
  constexpr double kMaxElements = 0x1p59;
  double elements = 1;
  for (const int64_t size : shape) {
    elements *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  require(elements <= kMaxElements, operation, ": ", elements, " elements are more than memory can address");
}

inline void require_workspace(const char* operation, const void* workspace, int64_t bytes) {
  require(bytes == 0 || (workspace != nullptr && reinterpret_cast<uintptr_t>(workspace) % 16 == 0), operation,
          ": the plan needs a workspace of ", bytes, " bytes, aligned to 16");
}

constexpr std::array<int64_t, 5> contiguous_strides(const std::array<int64_t, 5>& shape) {
  std::array<int64_t, 5> strides{1, 1, 1, 1, 1};
  for (size_t axis = strides.size() - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

}  // namespace assay::kernels
