// An assertion for any GoogleTest program, without LibTorch.
#pragma once

#include <gtest/gtest.h>

#include "assay/harness/golden/raw/golden_file.hpp"

namespace assay {

/// EXPECT_TRUE(assay::matches_golden(golden, "y", pointer, count)). See GoldenFile::judge.
template <typename Element>
testing::AssertionResult matches_golden(const GoldenFile& golden, const std::string& output, const Element* values,
                                        size_t count, std::optional<Precision> precision = std::nullopt) {
  try {
    const Verdict verdict = golden.judge(output, values, count, precision);
    return testing::AssertionResult(verdict.grade == Grade::kPass) << verdict.describe();
  } catch (const std::exception& error) {
    return testing::AssertionFailure() << "the check could not be made: " << error.what();
  }
}

}  // namespace assay
