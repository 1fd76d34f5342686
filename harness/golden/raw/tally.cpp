#include "assay/harness/golden/raw/tally.hpp"

#include <algorithm>
#include <cmath>

namespace assay {

ElementTally::ElementTally(const Shape& shape) : statistics_{.shape = shape.empty() ? Shape{1} : shape} {
  for (const int64_t size : statistics_.shape) {
    statistics_.slices.emplace_back(size);
    index_.push_back(0);
  }
}

void ElementTally::add_within_noise(double actual, double truth, double noise, bool may_be_nonfinite) {
  const bool compared = std::isfinite(actual) && std::isfinite(truth);
  const bool excused = !std::isfinite(actual) && (may_be_nonfinite || std::isinf(noise));
  const bool misplaced = std::isfinite(actual) != std::isfinite(truth) && !excused;
  const double error = compared ? std::abs(actual - truth) : 0;
  add(actual, truth, error, compared || std::isinf(noise) ? noise : 0, misplaced, misplaced || error > kMargin * noise);
}

void ElementTally::add_exact(Wide actual, Wide truth, bool equal) {
  const bool compared = std::isfinite(actual) && std::isfinite(truth);
  const auto error = static_cast<double>(compared && !equal ? std::abs(actual - truth) : 0);
  add(static_cast<double>(actual), static_cast<double>(truth), error, 0, !compared && !equal, !equal);
}

void ElementTally::add(double actual, double truth, double error, double noise, bool misplaced, bool outlier) {
  const bool compared = std::isfinite(actual) && std::isfinite(truth);
  const SliceSums sums{error * error, noise * noise, compared ? 1.0 : 0.0, outlier ? 1.0 : 0.0};
  for (size_t axis = 0; axis < index_.size(); ++axis) {
    statistics_.slices[axis][index_[axis]] += sums;
  }
  statistics_.total += sums;
  statistics_.truth_squares += compared ? truth * truth : 0;
  statistics_.largest_error = std::max(statistics_.largest_error, error);
  statistics_.largest_noise = std::max(statistics_.largest_noise, noise);
  statistics_.misplaced_nonfinite += misplaced ? 1 : 0;
  if (outlier && statistics_.first_outlier < 0) {
    statistics_.first_outlier = position_;
  }
  const double allowed = kMargin * noise;
  const double excess = misplaced ? INFINITY : (allowed > 0 ? error / allowed : error) + sums.outliers;
  if (excess > worst_excess_) {
    worst_excess_ = excess;
    statistics_.worst = {index_, truth, actual, allowed};
  }

  ++position_;
  for (size_t axis = index_.size(); axis-- > 0;) {
    if (++index_[axis] < statistics_.shape[axis]) {
      break;
    }
    index_[axis] = 0;
  }
}

}  // namespace assay
