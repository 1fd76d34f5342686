#include "assay/harness/verdict/plain_arithmetic.hpp"

#include <ATen/ops/eye.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/zeros.h>

#include "assay/harness/verdict/shake.hpp"

namespace assay {
namespace {

/// cuBLAS reads variables of its own, such as NVIDIA_TF32_OVERRIDE, which no switch takes back. So it is tried out.
bool cublas_keeps_float32(at::Device device) {
  constexpr int64_t kSize = 256;
  const at::Tensor identity = at::eye(kSize, at::device(device).dtype(at::kFloat));
  const at::Tensor values = identity * (1 + 0x1p-20);
  const at::Tensor no_bias = at::zeros({kSize}, identity.options());
  return values.mm(identity).equal(values) && at::linear(values, identity, no_bias).equal(values);
}

}  // namespace

PlainArithmetic::PlainArithmetic() {
  use_plain_algorithms();
  std::fegetenv(&processor_modes_);
  std::fesetenv(FE_DFL_ENV);
}

PlainArithmetic::~PlainArithmetic() { std::fesetenv(&processor_modes_); }

Tensors run_in_float32(const Reference& reference, const Tensors& inputs) {
  if (!inputs[0].is_cuda()) {
    return reference(inputs);
  }
  static const bool keeps_float32 = cublas_keeps_float32(inputs[0].device());
  return keeps_float32 ? reference(inputs) : run_with_wide_products(reference, inputs);
}

}  // namespace assay
