#pragma once

#include <ATen/ops/conv_transpose3d.h>
#include <torch/nn/module.h>

#include <array>

namespace assay::reference {

/// torch.nn.ConvTranspose3d, with its parameters as arguments.
class ConvTranspose3d : public torch::nn::Module {
 public:
  struct Options {
    std::array<int64_t, 3> stride;
    std::array<int64_t, 3> padding;
    std::array<int64_t, 3> output_padding;
    std::array<int64_t, 3> dilation;
    int64_t groups;
  };

  explicit ConvTranspose3d(const Options& options) : options_(options) {}

  /// `bias` may be undefined.
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) const {
    const auto& [stride, padding, output_padding, dilation, groups] = options_;
    return at::conv_transpose3d(x, weight, bias, stride, padding, output_padding, groups, dilation);
  }

 private:
  Options options_;
};

}  // namespace assay::reference
