#include "assay/harness/cli/pieces.hpp"

#include <ATen/ops/arange.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <ranges>

#include "assay/harness/base/names.hpp"
#include "assay/harness/base/tally.hpp"

namespace assay::cli {
namespace {

constexpr int64_t kMaxPieceElements = int64_t{1} << 18;
/// On a longer axis, no pattern of errors is looked for.
constexpr int64_t kMaxDiagnosedAxis = int64_t{1} << 20;

/// Visits boxes that are contiguous and follow each other in row-major order.
void for_each_piece(const Shape& shape, const std::function<void(const Shape& origin, const Shape& extent)>& visit) {
  for (int64_t position = 0; position < element_count(shape);) {
    const Shape origin = unravel(position, shape);
    Shape extent(shape.size(), 1);
    for (size_t axis = shape.size(); axis-- > 0;) {
      extent[axis] = std::min(shape[axis] - origin[axis], kMaxPieceElements / element_count(extent));
      if (extent[axis] < shape[axis]) {
        break;
      }
    }
    visit(origin, extent);
    position += element_count(extent);
  }
}

Comparison wrong_shape(const std::string& name, const Shape& actual, const Shape& expected) {
  const bool reversed = std::ranges::equal(actual, std::views::reverse(expected));
  return {
      Grade::kFail,
      concat(name, ": the shape is ", format_shape(actual), ", but should be ", format_shape(expected),
             reversed ? "\nthe axes are reversed, as MATLAB, Julia and Fortran store them: permute them before saving"
                      : "")};
}

/// Values without loss, as `high + low` in double precision. Only whole numbers of 64 bits need the second part.
struct Widened {
  at::Tensor high;
  at::Tensor low;

  Widened(const at::Tensor& values, at::ScalarType wide) : high(values.to(wide)), low(high.new_zeros({})) {
    if (values.scalar_type() == at::kLong || values.scalar_type() == at::kUInt64) {
      const at::Tensor low_bits = bits_of(values).bitwise_and(int64_t{0xffffffff});
      high = (bits_of(values) - low_bits).view(values.scalar_type()).to(wide);
      low = low_bits.to(wide);
    }
  }
};

/// Equal, or not numbers both. Complex values are so in each part.
at::Tensor are_alike(const at::Tensor& a, const at::Tensor& b) {
  const auto alike = [](const at::Tensor& x, const at::Tensor& y) { return x.eq(y) | (x.isnan() & y.isnan()); };
  return a.is_complex() ? alike(at::view_as_real(a), at::view_as_real(b)).all(-1) : alike(a, b);
}

/// Reduces elements of any types to distances and their allowances, which the verdict's own sums can take.
BoxSums sum_distances(const Box& box, const at::Tensor& actual, const at::Tensor& expected, Tolerance tolerance) {
  const at::ScalarType wide = actual.is_complex() || expected.is_complex() ? at::kComplexDouble : at::kDouble;
  const Widened a(actual, wide);
  const Widened b(expected, wide);
  const at::Tensor highs = (a.high - b.high).masked_fill_(are_alike(a.high, b.high), 0);
  const at::Tensor distance = (highs + (a.low - b.low)).abs().contiguous();
  const at::Tensor magnitude = (b.high + b.low).abs().nan_to_num_(0, 0);
  const at::Tensor noise = ((magnitude * tolerance.rtol + tolerance.atol) / kMargin).contiguous();
  const at::Tensor zeros = at::zeros_like(distance);
  BoxSums sums = sum_box(box, {.bound = Bound::kNoise,
                               .actual = distance.const_data_ptr<double>(),
                               .truth = zeros.const_data_ptr<double>(),
                               .noise = noise.const_data_ptr<double>()});
  // Under a tolerance, the rules take the noise for the allowance itself.
  sums.total.largest_noise *= kMargin;
  return sums;
}

bool fits_a_double(const at::Tensor& values) {
  return !values.is_complex() && values.scalar_type() != at::kLong && values.scalar_type() != at::kUInt64;
}

BoxSums sum_errors(const Box& box, const at::Tensor& actual, const at::Tensor& expected, Tolerance tolerance) {
  if (!fits_a_double(actual) || !fits_a_double(expected)) {
    return sum_distances(box, actual, expected, tolerance);
  }
  const at::Tensor wide_actual = actual.to(at::kDouble);
  const at::Tensor wide_expected = expected.to(at::kDouble);
  return sum_box(box, {.bound = Bound::kTolerance,
                       .tolerance = tolerance,
                       .actual = wide_actual.const_data_ptr<double>(),
                       .truth = wide_expected.const_data_ptr<double>()});
}

at::Tensor read_samples(const StoredTensor& tensor, const at::Tensor& positions) {
  at::Tensor samples = at::zeros(positions.sizes(), tensor.dtype);
  const std::span all(positions.const_data_ptr<int64_t>(), positions.numel());
  int64_t first = 0;
  for_each_piece(tensor.shape, [&](const Shape& origin, const Shape& extent) {
    at::Tensor piece;
    for (int64_t i = 0; i < std::ssize(all); ++i) {
      if (all[i] >= first && all[i] < first + element_count(extent)) {
        piece = piece.defined() ? piece : tensor.read_box(origin, extent).flatten();
        samples[i].copy_(piece[all[i] - first]);
      }
    }
    first += element_count(extent);
  });
  return samples;
}

/// Files get their types from whatever language wrote them, so only the values count. A conversion that would turn a
/// wrong value into a right one, as 2.5 or 2+1j into 2, is not made, and the verdict then names the type.
at::Tensor as_type(const at::Tensor& actual, at::ScalarType dtype) {
  if (actual.is_complex()) {
    return actual;
  }
  const at::Tensor converted = actual.to(dtype);
  return at::isFloatingType(dtype) || converted.to(at::kDouble).equal(actual.to(at::kDouble)) ? converted : actual;
}

}  // namespace

Comparison compare_elements(const std::string& name, const StoredTensor& actual, const StoredTensor& expected,
                            std::optional<Tolerance> tolerance) {
  if (actual.shape != expected.shape) {
    return wrong_shape(name, actual.shape, expected.shape);
  }
  const bool is_scalar = expected.shape.empty();
  StatisticsTally tally(is_scalar ? Shape{1} : expected.shape, kMaxDiagnosedAxis);
  for_each_piece(expected.shape, [&](const Shape& origin, const Shape& extent) {
    const Box box = is_scalar ? Box({0}, {1}) : Box(origin, extent);
    tally.add(box, sum_errors(box, actual.read_box(origin, extent), expected.read_box(origin, extent),
                              tolerance.value_or(Tolerance{})));
  });
  Statistics statistics = std::move(tally).statistics();
  if (Element& worst = statistics.worst; statistics.total.outliers > 0) {
    const Shape index = is_scalar ? Shape{} : worst.index;
    worst.expected_digits = digits_of(expected.read_box(index, Shape(index.size(), 1)));
    worst.actual_digits = digits_of(actual.read_box(index, Shape(index.size(), 1)));
  }
  const Verdict verdict =
      decide(statistics, {.name = name, .shape = expected.shape, .exact = true}, {.tolerance = tolerance});
  return {verdict.grade, verdict.describe()};
}

Comparison compare_output(const StoredTensor& actual, const Expected& expected, const Rule& rule) {
  if (actual.shape != expected.shape) {
    return wrong_shape(expected.name, actual.shape, expected.shape);
  }
  // The samples are judged as a small output of their own.
  const bool sampled = expected.positions.defined();
  Expected held = expected;
  if (sampled) {
    held.shape = {expected.positions.numel()};
    held.positions = at::arange(held.shape[0]);
  }
  const at::Tensor values = as_type(sampled ? read_samples(actual, expected.positions) : actual.read(), held.dtype);
  Verdict verdict = judge(values, held, rule);
  if (sampled && verdict.worst) {
    verdict.worst->index = unravel(expected.positions[verdict.worst->index[0]].item<int64_t>(), expected.shape);
  }
  return {verdict.grade, verdict.describe()};
}

}  // namespace assay::cli
