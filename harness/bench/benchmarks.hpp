// The Google Benchmark front end.
#pragma once

#include "assay/harness/checks/selection.hpp"

namespace assay {

/// Of the results of one run. Only `assay-report --update` writes a later version.
inline constexpr int kResultsFormatVersion = 1;

struct BenchmarkOptions {
  at::DeviceType device = at::kCUDA;
  /// All of each operator's, if empty.
  std::vector<Precision> precisions;
  /// Google Benchmark's own: --benchmark_filter, --benchmark_out and so on.
  std::vector<std::string> flags;
};

/// Runs "<op>/<case>/<precision>/<implementation>" for each case, and ends with a table. Returns the exit code: 1 if a
/// candidate was wrong or could not run. Throws InvalidArgument for a bad flag, or if no benchmark is selected.
int run_benchmarks(const std::vector<SelectedCase>& cases, const BenchmarkOptions& options);

}  // namespace assay
