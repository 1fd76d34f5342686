// The statistics of a verdict, gathered element by element. verdict/statistics.hpp does the same on tensors.
#pragma once

#include "assay/harness/golden/raw/elements.hpp"
#include "assay/harness/base/rules.hpp"

namespace assay {

class ElementTally {
 public:
  explicit ElementTally(const Shape& shape);

  /// Each adds the next element in row-major order.
  void add_within_noise(double actual, double truth, double noise, bool may_be_nonfinite);
  void add_exact(Wide actual, Wide truth, bool equal);

  [[nodiscard]] const Statistics& statistics() const { return statistics_; }

 private:
  void add(double actual, double truth, double error, double noise, bool misplaced, bool outlier);

  Statistics statistics_;
  Shape index_;
  int64_t position_ = 0;
  double worst_excess_ = -1;
};

}  // namespace assay
