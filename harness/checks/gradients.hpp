// A backward pass as a problem of its own, derived from the forward one.
#pragma once

#include "assay/harness/spec/problem.hpp"

namespace assay {

struct GradientOptions {
  /// The inputs whose gradients are outputs. If empty, every floating-point one but masks and labels.
  std::vector<size_t> inputs;
  /// The outputs that are given an upstream gradient. If empty, every floating-point one.
  std::vector<size_t> outputs;
  /// Whether the forward outputs come first among the outputs.
  bool keeps_forward = false;
  /// Stands before the name of a tensor in that of its gradient.
  std::string prefix = "grad_";
};

/// Its inputs are those of `forward` and then the upstream gradients. Its reference differentiates that of `forward`
/// with autograd, and gives zeros for an input that no output depends on.
Problem backward_of(const Problem& forward, GradientOptions options = {});

}  // namespace assay
