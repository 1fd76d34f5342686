// The verdict: a pure function of actual values, truth and noise. See docs/verdict.md.
#pragma once

#include "assay/harness/base/rules.hpp"
#include "assay/harness/core/tensors.hpp"

namespace assay {

/// What one output should be.
struct Expected {
  std::string name;
  Shape shape;
  at::ScalarType dtype = at::kFloat;
  /// float64, or int64 for an output of whole numbers.
  at::Tensor truth;
  /// Undefined if the output must be equal to the truth.
  at::Tensor noise;
  /// Optional. Where a non-finite value passes although the truth is finite.
  at::Tensor may_be_nonfinite;
  /// Optional. The flat positions that the tensors above hold, if they are samples of the output.
  at::Tensor positions;
  /// Optional. Above 0 where the result jumps within reach of the inputs: at a kink, a tie or a rounding boundary.
  /// There an element may differ from the truth by that much, and its noise does not count.
  at::Tensor slack;
  Traits traits;

  [[nodiscard]] bool is_exact() const { return !noise.defined(); }
};

/// The format that a tensor of this type is held in at this precision.
Precision storage_format(at::ScalarType dtype, Precision precision);

/// Compares in pieces of bounded size, on `device` or else on the truth's.
Verdict judge(const at::Tensor& actual, const Expected& expected, const Rule& rule,
              std::optional<at::Device> device = std::nullopt);

/// One verdict for each output, or a single failure if their number is wrong.
std::vector<Verdict> judge(const Tensors& actual, const std::vector<Expected>& expected, const Rule& rule,
                           std::optional<at::Device> device = std::nullopt);

}  // namespace assay
