// One case at one precision: candidates and baselines timed side by side, and their outputs verified.
#pragma once

#include "assay/harness/spec/spec.hpp"
#include "assay/harness/timing/timer.hpp"
#include "assay/harness/verdict/verdict.hpp"

namespace assay {

inline constexpr const char* kEager = "eager";

struct Timing {
  std::string implementation;
  bool is_baseline = false;
  std::string path;
  int64_t workspace_bytes = 0;
  /// One for each round. Empty if it could not run.
  std::vector<double> seconds;
  /// Of the last timed call's output.
  std::vector<Verdict> verdicts;
  /// Why it could not run.
  std::string error;
};

/// The candidates that join every case, then eager, then the other baselines.
std::vector<std::string> implementations_of(const Spec& spec, at::DeviceType device);

/// In the order of implementations_of, on the problem's stock inputs.
std::vector<Timing> run_contest(const Spec& spec, const Case& item, Precision precision, at::Device device,
                                const Sampling& sampling);

}  // namespace assay
