// Small helpers for lists of tensors.
#pragma once

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "assay/harness/base/shape.hpp"

namespace assay {

using Tensors = std::vector<at::Tensor>;

/// Maps inputs to outputs in whatever floating-point type and on whatever device it is given.
using Reference = std::function<Tensors(const Tensors&)>;

/// NumPy's name for the type, or "bfloat16".
std::string dtype_name(at::ScalarType dtype);
at::ScalarType parse_dtype(std::string_view name);

/// The same memory as integers of the same width.
at::Tensor bits_of(const at::Tensor& tensor);

/// The value of a tensor of one element, with the fewest digits that tell it from every other int64 or double.
std::string digits_of(const at::Tensor& element);

bool same_bits(const at::Tensor& a, const at::Tensor& b);
bool same_bits(const Tensors& a, const Tensors& b);

/// A hash of the elements' bits and row-major positions: the same on every device. See docs/goldens.md.
uint64_t checksum(const at::Tensor& tensor);

/// Contiguous copies on `device`.
Tensors copy_to(const Tensors& tensors, at::Device device);

}  // namespace assay
