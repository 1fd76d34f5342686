// From a candidate's run to an outcome that a person can act on.
#pragma once

#include "assay/harness/checks/check.hpp"

namespace assay {

/// What the outputs should be at a precision. Empty if that precision cannot judge them.
using ExpectedAt = std::function<std::vector<Expected>(Precision)>;

/// Joins the guards' findings and the verdicts. With `looser`, wrong values are tried against the looser precisions.
Outcome assess(const GuardedRun& run, const std::vector<Expected>& expected, const Rule& rule,
               const ExpectedAt& looser);

/// Without the stack trace that LibTorch's messages end in.
std::string message_of(const std::exception& error);

}  // namespace assay
