#include "assay/harness/bench/estimates.hpp"

#include <algorithm>
#include <cmath>

#include "assay/harness/base/random.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {

double quantile(std::vector<double> samples, double share) {
  require(!samples.empty(), "a quantile needs a sample");
  const double rank = share * static_cast<double>(samples.size() - 1);
  const auto below = samples.begin() + static_cast<ptrdiff_t>(rank);
  std::ranges::nth_element(samples, below);
  const double above = below + 1 == samples.end() ? *below : *std::min_element(below + 1, samples.end());
  return std::lerp(*below, above, rank - std::floor(rank));
}

Estimate estimate_speedup(const std::vector<double>& baseline, const std::vector<double>& candidate) {
  require(baseline.size() == candidate.size(), "a speedup needs paired samples");
  constexpr int kRedraws = 1000;
  const double speedup = median(baseline) / median(candidate);
  Random random(0);
  std::vector<double> redrawn_baseline(baseline.size());
  std::vector<double> redrawn_candidate(baseline.size());
  std::vector<double> speedups;
  for (int redraw = 0; redraw < kRedraws; ++redraw) {
    for (size_t i = 0; i < baseline.size(); ++i) {
      const size_t round = random.bits() % baseline.size();
      redrawn_baseline[i] = baseline[round];
      redrawn_candidate[i] = candidate[round];
    }
    speedups.push_back(median(redrawn_baseline) / median(redrawn_candidate));
  }
  return {.value = speedup, .low = quantile(speedups, 0.025), .high = quantile(speedups, 0.975)};
}

}  // namespace assay
