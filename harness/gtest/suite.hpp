// The GoogleTest front end.
#pragma once

#include <gtest/gtest.h>

#include "assay/harness/checks/runner.hpp"

namespace assay {

/// Adds one test for each check of each registered operator, named
/// "<op>/<case>.<family>/<precision>/<device>/<candidate>/<live or golden>", and "<op>/fuzz.random/<device>/all/live".
void register_check_tests();

/// The same for the operators and cases that match the filters.
void register_check_tests_for(const std::vector<std::string>& filters);

/// The worker that all tests of this program share.
Runner& shared_runner();

/// Fails or skips the current test as the outcome demands, with the evidence and the command that reruns it.
void report_outcome(const Check& check, const Outcome& outcome);

/// Skips the current test, or fails it under ASSAY_REQUIRE_GPU, if there is no GPU. The test must then return.
[[nodiscard]] bool skipped_without_gpu();

/// A whole `main`. Returns 0, 1 if a test failed, or 2 if the filter matches none.
int gtest_main(int argc, char** argv, void (*register_tests)() = nullptr);

}  // namespace assay
