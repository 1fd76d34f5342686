// The operands of a product, as tensor cores of each kind see them.
#pragma once

#include "assay/harness/core/tensors.hpp"

namespace assay::variants {

using Rounding = at::Tensor (*)(const at::Tensor&);

inline at::Tensor unrounded(const at::Tensor& tensor) { return tensor; }

inline at::Tensor rounded_to_tf32(const at::Tensor& tensor) {
  return tensor.view(at::kInt).add(0x1000).bitwise_and(~0x1FFF).view(at::kFloat).where(tensor.isfinite(), tensor);
}

inline at::Tensor rounded_to_fp16(const at::Tensor& tensor) { return tensor.to(at::kHalf).to(at::kFloat); }

inline at::Tensor rounded_to_bf16(const at::Tensor& tensor) { return tensor.to(at::kBFloat16).to(at::kFloat); }

/// Contiguous, and with those of floating point in `dtype`.
inline Tensors converted(Tensors tensors, at::ScalarType dtype) {
  for (at::Tensor& tensor : tensors) {
    tensor = (tensor.is_floating_point() ? tensor.to(dtype) : tensor).contiguous();
  }
  return tensors;
}

}  // namespace assay::variants
