#include "assay/harness/verdict/statistics.hpp"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>

#include <limits>

namespace assay {
namespace {

constexpr int64_t kPieceElements = int64_t{1} << 22;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A box of the output that starts at `origin`.
struct Piece {
  Shape origin;
  at::Tensor actual;
  at::Tensor truth;
  at::Tensor noise;
  at::Tensor may_be_nonfinite;

  [[nodiscard]] Piece narrow(int64_t axis, int64_t first, int64_t count) const {
    const auto part = [&](const at::Tensor& tensor) {
      return tensor.defined() ? tensor.narrow(axis, first, count) : tensor;
    };
    Piece piece{origin, part(actual), part(truth), part(noise), part(may_be_nonfinite)};
    piece.origin[axis] += first;
    return piece;
  }
};

at::Tensor equal_or_both_nan(const at::Tensor& a, const at::Tensor& b) { return a.eq(b) | (a.isnan() & b.isnan()); }

class Gatherer {
 public:
  Gatherer(const Shape& shape, const Rule& rule) : rule_(rule) {
    result_.shape = shape;
    for (const int64_t size : shape) {
      result_.slices.emplace_back(size);
    }
  }

  /// Splits the outermost axis that can be split, so pieces come in row-major order.
  void add(const Piece& piece) {  // NOLINT(misc-no-recursion): as deep as the logarithm of the size
    if (piece.truth.numel() <= kPieceElements) {
      measure(piece);
      return;
    }
    int64_t axis = 0;
    while (piece.truth.size(axis) == 1) {
      ++axis;
    }
    const int64_t half = piece.truth.size(axis) / 2;
    add(piece.narrow(axis, 0, half));
    add(piece.narrow(axis, half, piece.truth.size(axis) - half));
  }

  Statistics finish() && {
    for (const SliceSums& slice : result_.slices[0]) {
      result_.total += slice;
    }
    return std::move(result_);
  }

 private:
  /// Where the actual values equal the truth, as their type can hold it.
  [[nodiscard]] at::Tensor exactly_equal(const Piece& piece) const {
    if (!piece.actual.is_floating_point()) {
      const bool flags = piece.actual.scalar_type() == at::kBool;
      return (flags ? bits_of(piece.actual) : piece.actual).to(at::kLong).eq(piece.truth);
    }
    at::Tensor equal = equal_or_both_nan(piece.actual, piece.truth.to(piece.actual.scalar_type()));
    if (!stores_halves(rule_.precision)) {
      return equal;
    }
    const at::Tensor stored = piece.truth.to(rule_.precision == Precision::kFp16 ? at::kHalf : at::kBFloat16);
    return equal | piece.actual.eq(stored.to(piece.actual.scalar_type()));
  }

  void measure(const Piece& piece) {
    const bool tolerance = piece.truth.is_floating_point() && rule_.tolerance.has_value();
    const bool derived = !tolerance && piece.noise.defined();
    const at::Tensor equal = tolerance || derived ? at::Tensor() : exactly_equal(piece);
    if (equal.defined() && equal.all().item<bool>()) {
      return;
    }

    const at::Tensor actual = piece.actual.to(at::kDouble);
    const at::Tensor truth = piece.truth.to(at::kDouble);
    const at::Tensor actual_finite = actual.isfinite();
    const at::Tensor truth_finite = truth.isfinite();
    const at::Tensor compared = actual_finite & truth_finite;
    const at::Tensor left_out = compared.logical_not();
    const at::Tensor error = actual.sub(truth).abs_().masked_fill_(left_out, 0);
    at::Tensor noise;
    at::Tensor misplaced;
    if (derived) {
      noise = piece.noise.to(at::kDouble, /*non_blocking=*/false, /*copy=*/true);
      // Where honest runs overflow, so may this one; the infinite noise makes the verdict inconclusive.
      at::Tensor excused = noise.isinf();
      if (piece.may_be_nonfinite.defined()) {
        excused.logical_or_(piece.may_be_nonfinite);
      }
      misplaced = (actual_finite ^ truth_finite) & (actual_finite | excused.logical_not());
      noise.masked_fill_(left_out & noise.isfinite(), 0);
    } else if (tolerance) {
      const auto [atol, rtol] = rule_.tolerance.value_or(Tolerance{});
      noise = truth.abs().mul_(rtol).add_(atol).masked_fill_(left_out, 0);
      misplaced = left_out & equal_or_both_nan(actual, truth).logical_not_();
    } else {
      noise = at::zeros_like(truth);
      misplaced = left_out & equal.logical_not();
      error.masked_fill_(equal, 0);
    }
    const at::Tensor allowed = derived ? noise * kMargin : noise;
    const at::Tensor outliers = equal.defined() ? equal.logical_not() : error.gt(allowed) | misplaced;

    add_slices(piece, at::stack({error.square(), noise.square(), compared.to(at::kDouble), outliers.to(at::kDouble)}));
    const at::Tensor totals = at::stack({truth.square().masked_fill_(left_out, 0).sum(), error.max(), noise.max(),
                                         misplaced.sum(at::kDouble), outliers.sum(at::kDouble)})
                                  .cpu();
    const auto total = totals.accessor<double, 1>();
    result_.truth_squares += total[0];
    result_.largest_error = std::max(result_.largest_error, total[1]);
    result_.largest_noise = std::max(result_.largest_noise, total[2]);
    result_.misplaced_nonfinite += static_cast<int64_t>(total[3]);
    if (total[4] > 0 && result_.first_outlier < 0) {
      result_.first_outlier = flat_position(index_of_largest(piece, outliers.to(at::kByte)));
    }

    // Without an allowance the plain error ranks the elements. An outlier always outranks the rest.
    const at::Tensor excess =
        (error / allowed).where(allowed > 0, error).add_(outliers).masked_fill_(misplaced, kInfinity);
    if (const auto largest = excess.max().item<double>(); largest > worst_excess_) {
      worst_excess_ = largest;
      const auto position = excess.argmax().item<int64_t>();
      const auto value = [position](const at::Tensor& tensor) { return tensor.flatten()[position].item<double>(); };
      result_.worst = {index_of(piece, position), value(truth), value(actual), value(allowed)};
    }
  }

  /// `fields` holds the four members of SliceSums along its first axis.
  void add_slices(const Piece& piece, at::Tensor fields) {
    constexpr int64_t kFields = 4;
    // Summing away the last axis first leaves less to read for each of the others.
    for (int64_t axis = piece.truth.dim() - 1; axis >= 0; --axis) {
      const int64_t size = piece.truth.size(axis);
      fields = fields.reshape({kFields, -1, size});
      const at::Tensor sums = fields.sum(1).cpu();
      const auto sum = sums.accessor<double, 2>();
      for (int64_t i = 0; i < size; ++i) {
        result_.slices[axis][piece.origin[axis] + i] += SliceSums{sum[0][i], sum[1][i], sum[2][i], sum[3][i]};
      }
      fields = fields.sum(2);
    }
  }

  static Shape index_of(const Piece& piece, int64_t position) {
    Shape index = unravel(position, piece.truth.sizes());
    std::ranges::transform(index, piece.origin, index.begin(), std::plus());
    return index;
  }

  static Shape index_of_largest(const Piece& piece, const at::Tensor& values) {
    return index_of(piece, values.argmax().item<int64_t>());
  }

  [[nodiscard]] int64_t flat_position(const Shape& index) const {
    int64_t position = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      position = position * result_.shape[axis] + index[axis];
    }
    return position;
  }

  Rule rule_;
  Statistics result_;
  double worst_excess_ = -1;
};

}  // namespace

Statistics gather_statistics(const at::Tensor& actual, const Expected& expected, const Rule& rule) {
  const auto with_axis = [](const at::Tensor& tensor) {
    return tensor.defined() && tensor.dim() == 0 ? tensor.unsqueeze(0) : tensor;
  };
  const at::Tensor truth = with_axis(expected.truth);
  Gatherer gatherer(truth.sizes().vec(), rule);
  gatherer.add({Shape(truth.dim(), 0), with_axis(actual), truth, with_axis(expected.noise),
                with_axis(expected.may_be_nonfinite)});
  return std::move(gatherer).finish();
}

}  // namespace assay
