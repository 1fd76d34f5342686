// One check of a launch on given inputs, without a spec.
#pragma once

#include "assay/harness/checks/check.hpp"

namespace assay {

struct ExamineOptions {
  Precision precision = Precision::kFp32;
  /// Output i overwrites input `in_place[i]`.
  std::vector<size_t> in_place;
  int64_t workspace_bytes = 0;
  /// As in Candidate.
  bool uses_atomics = false;
  bool synchronizes = false;
  /// The inputs are signed normal values, on which the rule that tells precisions apart holds.
  bool signed_normal = false;
  /// Replaces the derived tolerance.
  std::optional<Tolerance> tolerance;
};

/// Gives `launch` the verdict and every guard, in this process and on the inputs' device. It runs on copies with the
/// strides and alignment of `inputs`, which stay as they are. The outputs' shapes and types are the reference's.
/// Never throws.
Outcome examine(const Reference& reference, const std::function<void(Call&)>& launch, const Tensors& inputs,
                const ExamineOptions& options = {});

}  // namespace assay
