// deconv_norm_pool_gelu on LibTorch tensors.
#pragma once

#include "assay/kernels/deconv_norm_pool_gelu/deconv_norm_pool_gelu.hpp"
#include "assay/operators/conv_transpose3d/binding.hpp"

namespace assay::operators::deconv_norm_pool_gelu {

using kernels::deconv_norm_pool_gelu::BackwardPlan;
using kernels::deconv_norm_pool_gelu::Path;
using kernels::deconv_norm_pool_gelu::Plan;

struct Options {
  conv_transpose3d::Options convolution;
  std::array<int64_t, 3> pool{1, 1, 1};
  float epsilon = 1e-5F;
};

struct Arguments {
  conv_transpose3d::Arguments convolution;
  at::Tensor offset;  ///< A scalar.
  at::Tensor gain;    ///< As long as a row of the convolution's result.
  at::Tensor shift;   ///< Likewise.
};

/// Like all below, throws InvalidArgument for bad arguments.
std::vector<int64_t> output_shape(at::IntArrayRef input_shape, at::IntArrayRef weight_shape, const Options& options);

Plan make_plan(const Arguments& arguments, const Options& options, std::optional<Path> path = std::nullopt);

/// Fills the contiguous `output` on the current stream of the input's device. `workspace` has the plan's bytes or more.
void run(const Arguments& arguments, const Options& options, const at::Tensor& output, const at::Tensor& workspace,
         std::optional<Path> path = std::nullopt);

/// Whether a backward pass may gain from the windows' means, so that the forward pass should keep them. It asks for no
/// size of the input, which may be symbolic.
bool keeps_means(const Arguments& arguments, const Options& options);

/// As `run`, with a plan. It also fills `means`, which is like `output`, if that is defined.
void forward(const Plan& plan, const Arguments& arguments, const at::Tensor& output, const at::Tensor& workspace,
             const at::Tensor& means = {});

BackwardPlan make_backward_plan(const Arguments& arguments, const Options& options,
                                std::optional<conv_transpose3d::Path> path = std::nullopt);

/// Fills those of the contiguous `gradients` that are defined. `upstream` is the output's, and `means` is undefined
/// or as `forward` left it.
void backward(const BackwardPlan& plan, const Arguments& arguments, const at::Tensor& upstream,
              const Arguments& gradients, const at::Tensor& workspace, const at::Tensor& means = {});

}  // namespace assay::operators::deconv_norm_pool_gelu
