// run_pipeline for a run that has already been made.
#pragma once

#include "assay/harness/checks/check.hpp"
#include "assay/harness/checks/pipeline.hpp"

namespace assay {

/// Joins the guards' findings and the verdicts. With `looser`, wrong values are tried against the looser precisions.
inline Outcome assess(const GuardedRun& run, const std::vector<Expected>& expected, const Rule& rule,
                      const ExpectedAt& looser) {
  return run_pipeline({
      .expected_at = [&](Precision precision) { return precision == rule.precision ? expected : looser(precision); },
      .launch = [&run](const Acceptor& /*acceptable*/) { return run; },
      .rule = rule,
      .diagnose = looser != nullptr,
  });
}

}  // namespace assay
