// StatisticsTally, fed one element at a time.
#pragma once

#include "assay/harness/base/tally.hpp"
#include "assay/harness/golden/raw/elements.hpp"

namespace assay {

class ElementTally {
 public:
  explicit ElementTally(const Shape& shape) : tally_(shape.empty() ? Shape{1} : shape) {}

  /// Each adds the next element in row-major order.
  void add_within_noise(double actual, double truth, double noise, bool may_be_nonfinite) {
    const uint8_t lenient = may_be_nonfinite ? 1 : 0;
    add({.actual = &actual, .truth = &truth, .noise = &noise, .may_be_nonfinite = &lenient});
  }
  void add_exact(Wide actual, Wide truth, bool equal) {
    const auto actual_value = static_cast<double>(actual);
    const auto true_value = static_cast<double>(truth);
    const uint8_t flag = equal ? 1 : 0;
    add({.bound = Bound::kEquality, .actual = &actual_value, .truth = &true_value, .equal = &flag});
  }

  [[nodiscard]] const Statistics& statistics() const { return tally_.statistics(); }

 private:
  void add(const Comparands& element) {
    const Shape& shape = statistics().shape;
    const Box box(unravel(position_++, shape), Shape(shape.size(), 1));
    tally_.add(box, sum_box(box, element));
  }

  StatisticsTally tally_;
  int64_t position_ = 0;
};

}  // namespace assay
