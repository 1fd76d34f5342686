// Ways to compute a transposed convolution with LibTorch, for the variants of the two operators that begin with one.
#pragma once

#include <ATen/Context.h>
#include <ATen/ops/conv_transpose3d.h>
#include <c10/util/ScopeExit.h>

#include "assay/operators/conv_transpose3d/binding.hpp"
#include "assay/tests/variants/rounding.hpp"

namespace assay::variants {

using ConvolutionArguments = operators::conv_transpose3d::Arguments;
using ConvolutionOptions = operators::conv_transpose3d::Options;
using Convolution = std::function<at::Tensor(ConvolutionArguments, const ConvolutionOptions&)>;

inline at::Tensor convolve(const ConvolutionArguments& a, const ConvolutionOptions& o) {
  return at::conv_transpose3d(a.input.contiguous(), a.weight.contiguous(), a.bias, o.stride, o.padding,
                              o.output_padding, o.groups, o.dilation);
}

/// With both operands passed through `change` first.
inline Convolution with_operands(const std::function<at::Tensor(const at::Tensor&)>& change) {
  return [change](const ConvolutionArguments& a, const ConvolutionOptions& o) {
    return convolve({change(a.input), change(a.weight), a.bias}, o);
  };
}

/// With the weight passed through `change` first, which may work in place.
inline Convolution with_weight(const std::function<at::Tensor(const at::Tensor&)>& change) {
  return [change](const ConvolutionArguments& a, const ConvolutionOptions& o) {
    return convolve({a.input, change(a.weight.clone()), a.bias}, o);
  };
}

/// On a GPU, cuDNN as PyTorch calls it by default.
inline at::Tensor convolve_allowing_tf32(const ConvolutionArguments& a, const ConvolutionOptions& o) {
  const bool before = at::globalContext().allowTF32CuDNN();
  const auto restore = c10::make_scope_exit([before] { at::globalContext().setAllowTF32CuDNN(before); });
  at::globalContext().setAllowTF32CuDNN(true);
  return convolve(a, o);
}

}  // namespace assay::variants
