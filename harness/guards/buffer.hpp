// Memory for one tensor of a launch, with red zones around it.
#pragma once

#include <optional>

#include "assay/harness/spec/spec.hpp"

namespace assay {

/// A byte that is repeated over memory. Each has the same meaning in every floating-point type.
enum class Fill : uint8_t { kZero = 0x00, kNan = 0xFF, kHuge = 0x7B, kHugeNegative = 0xFB };

Placement placement_for(const Shape& shape, Layout layout);

class Buffer {
 public:
  /// With `red_zones` false, the tensor ends exactly where an allocation of its own ends, as a sanitizer needs it.
  Buffer(Shape shape, at::ScalarType dtype, const Placement& placement, at::Device device, bool red_zones);

  [[nodiscard]] const at::Tensor& tensor() const { return tensor_; }

  /// Fills the red zones, and the gaps of a strided tensor. The tensor's own values are lost.
  void fill_around(Fill fill);

  void fill_inside(Fill fill) const;

  /// The bytes that should still hold the last fill: both red zones, or a copy of all with the tensor filled too.
  [[nodiscard]] Tensors surroundings() const;

  /// The first byte outside the tensor that no longer holds the last fill, counted from the tensor's first byte.
  [[nodiscard]] std::optional<int64_t> first_stray_write() const;

  /// Bytes from the tensor's first to the end of its last element.
  [[nodiscard]] int64_t span_bytes() const { return span_bytes_; }

 private:
  [[nodiscard]] at::Tensor view_in(const at::Tensor& bytes) const;

  Shape shape_;
  Shape strides_;
  at::ScalarType dtype_;
  int64_t start_byte_ = 0;
  int64_t span_bytes_ = 0;
  Fill around_ = Fill::kZero;
  at::Tensor bytes_;
  at::Tensor tensor_;
};

/// True for each element that consists of the fill's byte.
at::Tensor holds_fill(const at::Tensor& tensor, Fill fill);

}  // namespace assay
