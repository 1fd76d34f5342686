// Robust estimates from samples of time.
#pragma once

#include <vector>

namespace assay {

/// Interpolates between neighbouring samples. There must be at least one.
double quantile(std::vector<double> samples, double share);

inline double median(const std::vector<double>& samples) { return quantile(samples, 0.5); }

struct Estimate {
  double value = 0;
  double low = 0;
  double high = 0;
};

/// The baseline's median time over the candidate's, with a 95% bootstrap interval. The samples are paired by round,
/// and are redrawn in pairs.
Estimate estimate_speedup(const std::vector<double>& baseline, const std::vector<double>& candidate);

}  // namespace assay
