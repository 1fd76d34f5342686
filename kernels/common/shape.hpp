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
          ", but is ", value, axis == nullptr ? "" : " along ", axis == nullptr ? "" : axis);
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

constexpr std::array<int64_t, 5> channels_last_strides(const std::array<int64_t, 5>& shape) {
  const auto strides = contiguous_strides({shape[0], shape[2], shape[3], shape[4], shape[1]});
  return {strides[0], 1, strides[1], strides[2], strides[3]};
}

/// The place of element `index` in row-major order.
constexpr std::array<int64_t, 5> unravel(int64_t index, const std::array<int64_t, 5>& shape) {
  std::array<int64_t, 5> place{};
  for (size_t axis = place.size(); axis-- > 0; index /= shape[axis]) {
    place[axis] = index % shape[axis];
  }
  return place;
}

constexpr int64_t offset_of(const std::array<int64_t, 5>& place, const std::array<int64_t, 5>& strides) {
  return place[0] * strides[0] + place[1] * strides[1] + place[2] * strides[2] + place[3] * strides[3] +
         place[4] * strides[4];
}

/// The strides of axes of one element do not count.
constexpr bool have_same_layout(const std::array<int64_t, 5>& shape, const std::array<int64_t, 5>& strides,
                                const std::array<int64_t, 5>& others) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != others[axis]) {
      return false;
    }
  }
  return true;
}

}  // namespace assay::kernels
