#include <iostream>

#include "assay/harness/bench/benchmarks.hpp"
#include "assay/harness/cli/options.hpp"
#include "assay/harness/core/device.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay::cli {

int bench(const Options& options) {
  std::vector<SelectedCase> cases = cases_of(options);
  std::erase_if(cases, [](const SelectedCase& selected) { return !selected.item.benchmark && !selected.named; });
  require(!cases.empty(), "none of these cases is a benchmark; name one in full to time it");

  const at::DeviceType device = device_of(options);
  if (device == at::kCPU) {
    const bool asked_for_cpu = !options.devices.empty();
    const size_t skipped = std::erase_if(cases, [&](const SelectedCase& selected) {
      return selected.item.size == Size::kLarge && (!asked_for_cpu || (!selected.named && options.size.empty()));
    });
    if (skipped > 0) {
      std::cerr << skipped << " large cases skipped: "
                << (asked_for_cpu ? "on the CPU, they run only when named" : why_no_gpu().value_or("")) << '\n';
    }
    if (cases.empty()) {
      // Whoever reads that file next would take its old times for new ones.
      const auto names_a_file = [](const std::string& flag) { return flag.starts_with("--benchmark_out="); };
      require(std::ranges::none_of(options.benchmark_flags, names_a_file),
              "nothing was timed, so no results were written");
      return kPassed;
    }
  }
  return run_benchmarks(cases,
                        {.device = device, .precisions = precisions_of(options), .flags = options.benchmark_flags});
}

}  // namespace assay::cli
