#pragma once

#include <ATen/ops/max_pool3d.h>
#include <ATen/ops/max_pool3d_with_indices.h>
#include <torch/nn/module.h>

#include <array>
#include <vector>

namespace assay::reference {

/// torch.nn.MaxPool3d. Returns the maxima, and their indices if asked.
class MaxPool3d : public torch::nn::Module {
 public:
  struct Options {
    std::array<int64_t, 3> kernel;
    std::array<int64_t, 3> stride;
    std::array<int64_t, 3> padding;
    std::array<int64_t, 3> dilation;
    bool ceil_mode;
    bool return_indices;
  };

  explicit MaxPool3d(const Options& options) : options_(options) {}

  [[nodiscard]] std::vector<at::Tensor> forward(const at::Tensor& x) const {
    const auto& [kernel, stride, padding, dilation, ceil_mode, return_indices] = options_;
    if (!return_indices) {
      return {at::max_pool3d(x, kernel, stride, padding, dilation, ceil_mode)};
    }
    auto [y, indices] = at::max_pool3d_with_indices(x, kernel, stride, padding, dilation, ceil_mode);
    return {y, indices};
  }

 private:
  Options options_;
};

}  // namespace assay::reference
