// What the bindings share: checks of tensor arguments, and volumes with or without a batch axis.
#pragma once

#include <array>

#include "assay/harness/core/tensors.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay::operators {

/// Five sizes or strides from four or five, with `first` in front if the batch axis is missing.
inline std::array<int64_t, 5> with_batch(at::IntArrayRef values, int64_t first) {
  std::array<int64_t, 5> five{first};
  std::ranges::copy_backward(values, five.end());
  return five;
}

/// The last `rank` sizes.
inline Shape of_rank(const std::array<int64_t, 5>& shape, size_t rank) { return {shape.end() - rank, shape.end()}; }

inline void require_volumes(const char* operation, at::IntArrayRef shape) {
  require(shape.size() == 4 || shape.size() == 5, operation,
          ": the input must have the shape (N, C, D, H, W) or (C, D, H, W), but has ", format_shape(shape));
}

inline void require_input(const char* operation, const at::Tensor& input) {
  require(input.defined() && (input.is_cpu() || input.is_cuda()), operation,
          ": the input must be on the CPU or a CUDA device");
  require(input.scalar_type() == at::kFloat, operation, ": the input must be float32, but is ",
          dtype_name(input.scalar_type()));
}

/// A contiguous float32 parameter of the given shape: the tensor itself, or a copy if it is strided.
inline at::Tensor checked_parameter(const char* operation, const char* name, const at::Tensor& tensor,
                                    at::IntArrayRef shape, at::Device device) {
  require(tensor.defined(), operation, ": ", name, " is missing");
  require(tensor.sizes() == shape && tensor.scalar_type() == at::kFloat && tensor.device() == device, operation, ": ",
          name, " must be float32 of shape ", format_shape(shape), " on ", device, ", but is ",
          dtype_name(tensor.scalar_type()), " of shape ", format_shape(tensor.sizes()), " on ", tensor.device());
  return tensor.contiguous();
}

inline void require_result(const char* operation, const char* name, const at::Tensor& result, const Shape& shape,
                           at::ScalarType dtype, at::Device device) {
  require(result.defined() && result.sizes() == at::IntArrayRef(shape) && result.scalar_type() == dtype &&
              result.device() == device && result.is_contiguous(),
          operation, ": ", name, " must be a contiguous ", dtype_name(dtype), " tensor of shape ", format_shape(shape),
          " on ", device);
}

}  // namespace assay::operators
