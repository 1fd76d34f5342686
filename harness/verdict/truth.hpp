// Truth and noise: what an output should be, and how far an honest implementation strays from it.
#pragma once

#include "assay/harness/spec/problem.hpp"
#include "assay/harness/verdict/verdict.hpp"

namespace assay {

enum class Effort : uint8_t {
  kUsual,
  /// Many more runs, which find jumps that the usual ones miss. For a second look at a failure.
  kThorough,
};

/// Runs the reference in float64, in float32 and shaken, on the inputs' device. A large problem is taken in pieces
/// along its batch axes. `integral` says that all inputs are small whole numbers.
std::vector<Expected> compute_expected(const Problem& given, const Tensors& inputs, Precision precision,
                                       bool integral = false, Effort effort = Effort::kUsual);

}  // namespace assay
