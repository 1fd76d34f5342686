// Adds up the errors of an output's elements into the statistics that the rules read.
#pragma once

#include "assay/harness/base/element_error.hpp"

namespace assay {

/// A part of an output that is contiguous in row-major order. It is summed as a matrix: its leading axes are the rows,
/// and the others the columns.
class Box {
 public:
  /// `origin` is the index of its first element in the output. It has at least one element.
  Box(Shape origin, Shape shape);

  [[nodiscard]] const Shape& origin() const { return origin_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] size_t row_axes() const { return row_axes_; }
  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] int64_t columns() const { return columns_; }

 private:
  Shape origin_;
  Shape shape_;
  size_t row_axes_ = 0;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
};

struct BoxSums {
  /// Its positions count from the box's first element.
  ErrorSummary total;
  std::vector<SliceSums> rows;
  std::vector<SliceSums> columns;
};

/// For values in host memory.
BoxSums sum_box(const Box& box, const Comparands& values);

class StatisticsTally {
 public:
  /// The output's shape, with at least one axis. An axis longer than `max_slices` gets no sums of its slices, which
  /// for a long vector take more memory than its values.
  explicit StatisticsTally(const Shape& shape, int64_t max_slices = INT64_MAX);

  void add(const Box& box, const BoxSums& sums);

  [[nodiscard]] const Statistics& statistics() const& { return statistics_; }
  [[nodiscard]] Statistics statistics() && { return std::move(statistics_); }

 private:
  /// `lines` holds one sum for each index of the box's axes from `first_axis` up to `end_axis`.
  void add_slices(const Box& box, size_t first_axis, size_t end_axis, const std::vector<SliceSums>& lines);

  Statistics statistics_;
  ErrorSummary total_;
};

}  // namespace assay
