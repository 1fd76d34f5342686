#pragma once

#include <ATen/ops/avg_pool3d.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>

#include "assay/reference/conv_transpose3d.hpp"

namespace assay::reference {

/// ConvTranspose3d, plus a scalar, LayerNorm over width, AvgPool3d and GELU, with the parameters as arguments.
class DeconvNormPoolGelu : public torch::nn::Module {
 public:
  DeconvNormPoolGelu(const ConvTranspose3d::Options& convolution, const std::array<int64_t, 3>& pool)
      : convolution_(register_module("conv_transpose", std::make_shared<ConvTranspose3d>(convolution))), pool_(pool) {}

  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                   const at::Tensor& offset, const at::Tensor& gain, const at::Tensor& shift) const {
    const at::Tensor convolved = convolution_->forward(x, weight, bias) + offset;
    return at::gelu(at::avg_pool3d(at::layer_norm(convolved, {convolved.size(-1)}, gain, shift), pool_));
  }

 private:
  std::shared_ptr<ConvTranspose3d> convolution_;
  std::array<int64_t, 3> pool_;
};

}  // namespace assay::reference
