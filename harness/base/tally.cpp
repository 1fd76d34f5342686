#include "assay/harness/base/tally.hpp"

#include <utility>

namespace assay {

Box::Box(Shape origin, Shape shape)
    : origin_(std::move(origin)), shape_(std::move(shape)), columns_(element_count(shape_)) {
  // The fewer rows and columns, the fewer sums leave a GPU.
  for (const int64_t size : shape_) {
    if (rows_ * size + columns_ / size > rows_ + columns_) {
      break;
    }
    rows_ *= size;
    columns_ /= size;
    ++row_axes_;
  }
}

BoxSums sum_box(const Box& box, const Comparands& values) {
  BoxSums sums{.rows = std::vector<SliceSums>(box.rows()), .columns = std::vector<SliceSums>(box.columns())};
  for (int64_t row = 0; row < box.rows(); ++row) {
    ErrorSummary in_row;
    for (int64_t column = 0; column < box.columns(); ++column) {
      const ErrorSummary element = ErrorSummary::of(values, row * box.columns() + column);
      in_row += element;
      sums.columns[column] += element.sums;
    }
    sums.rows[row] = in_row.sums;
    sums.total += in_row;
  }
  return sums;
}

StatisticsTally::StatisticsTally(const Shape& shape, int64_t max_slices) : statistics_{.shape = shape} {
  for (const int64_t size : shape) {
    statistics_.slices.emplace_back(size <= max_slices ? size : 0);
  }
}

void StatisticsTally::add(const Box& box, const BoxSums& sums) {
  add_slices(box, 0, box.row_axes(), sums.rows);
  add_slices(box, box.row_axes(), box.shape().size(), sums.columns);

  int64_t start = 0;
  for (size_t axis = 0; axis < box.origin().size(); ++axis) {
    start = start * statistics_.shape[axis] + box.origin()[axis];
  }
  ErrorSummary moved = sums.total;
  for (int64_t* position : {&moved.first_outlier, &moved.worst}) {
    *position += *position == ErrorSummary::kNowhere ? 0 : start;
  }
  total_ += moved;

  statistics_.total = total_.sums;
  statistics_.truth_squares = total_.truth_squares;
  statistics_.largest_error = total_.largest_error;
  statistics_.largest_noise = total_.largest_noise;
  statistics_.misplaced_nonfinite = total_.misplaced;
  statistics_.noise_fourths = total_.noise_fourths;
  statistics_.error_times_truth = total_.error_times_truth;
  statistics_.noise_times_truth_squares = total_.noise_times_truth_squares;
  statistics_.with_slack = total_.with_slack;
  statistics_.beyond_slack = total_.beyond_slack;
  statistics_.largest_gross_error = total_.largest_gross_error;
  statistics_.first_outlier = total_.first_outlier == ErrorSummary::kNowhere ? -1 : total_.first_outlier;
  if (total_.worst != ErrorSummary::kNowhere) {
    statistics_.worst = {unravel(total_.worst, statistics_.shape), total_.worst_truth, total_.worst_actual,
                         total_.worst_allowed};
  }
}

void StatisticsTally::add_slices(const Box& box, size_t first_axis, size_t end_axis,
                                 const std::vector<SliceSums>& lines) {
  int64_t stride = std::ssize(lines);
  for (size_t axis = first_axis; axis < end_axis; ++axis) {
    const int64_t size = box.shape()[axis];
    stride /= size;
    if (statistics_.slices[axis].empty()) {
      continue;
    }
    for (auto line = lines.begin(); line != lines.end();) {
      for (int64_t index = 0; index < size; ++index) {
        SliceSums& slice = statistics_.slices[axis][box.origin()[axis] + index];
        for (int64_t inner = 0; inner < stride; ++inner) {
          slice += *line++;
        }
      }
    }
  }
}

}  // namespace assay
