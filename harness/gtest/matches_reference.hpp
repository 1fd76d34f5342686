// An assertion for any GoogleTest program. It is all in this header, so it uses the GoogleTest of whoever includes it.
#pragma once

#include <gtest/gtest.h>

#include "assay/harness/checks/examine.hpp"

namespace assay {

/// EXPECT_TRUE(assay::matches_reference(reference, launch, {x, weight})). See `examine`.
inline testing::AssertionResult matches_reference(const Reference& reference, const std::function<void(Call&)>& launch,
                                                  const Tensors& inputs, const ExamineOptions& options = {}) {
  const Outcome outcome = examine(reference, launch, inputs, options);
  if (outcome.status == Status::kPassed) {
    return testing::AssertionSuccess() << "the error is " << outcome.ratio << " times the noise";
  }
  return testing::AssertionFailure() << (outcome.status == Status::kInconclusive ? "inconclusive: " : "")
                                     << outcome.report;
}

}  // namespace assay
