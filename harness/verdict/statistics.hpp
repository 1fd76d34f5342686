// The pass over an output's elements that a verdict rests on.
#pragma once

#include "assay/harness/verdict/verdict.hpp"

namespace assay {

/// Sums over the elements that share one index along one axis.
struct SliceSums {
  double error_squares = 0;
  double noise_squares = 0;
  double compared = 0;  ///< Elements that are finite on both sides.
  double outliers = 0;  ///< Elements beyond their own allowance.

  SliceSums& operator+=(const SliceSums& other);
};

struct Statistics {
  Shape shape;
  /// For each axis, for each index.
  std::vector<std::vector<SliceSums>> slices;
  SliceSums total;
  double truth_squares = 0;
  double largest_error = 0;
  double largest_noise = 0;
  /// Elements that are finite on one side only, or non-finite of the wrong kind where that matters.
  int64_t misplaced_nonfinite = 0;
  /// The flat position of the first outlier, or -1.
  int64_t first_outlier = -1;
  Element worst;
};

/// `actual` has the shape and device of the truth, and at least one element. Under a tolerance or an exact
/// comparison, "noise" is each element's allowance.
Statistics gather_statistics(const at::Tensor& actual, const Expected& expected, const Rule& rule);

}  // namespace assay
