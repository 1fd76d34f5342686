// The comparator alone, on truth and noise that are made up.
#include "assay/harness/verdict/verdict.hpp"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>

#include <cmath>

#include "assay/harness/verdict/gather.hpp"
#include "assay/tests/support.hpp"

namespace assay {
namespace {

constexpr double kNoise = 0x1p-16;

class Judge : public DeviceTest {
 protected:
  /// Ones, with the same noise everywhere.
  static Expected ones(const Shape& shape) {
    return {.name = "y",
            .shape = shape,
            .truth = at::ones(shape, at::device(device()).dtype(at::kDouble)),
            .noise = at::full(shape, kNoise, at::device(device()))};
  }

  static Expected exactly(const at::Tensor& truth, at::ScalarType dtype) {
    return {.name = "y", .shape = truth.sizes().vec(), .dtype = dtype, .truth = truth.to(device())};
  }

  static at::Tensor truth_of(const Expected& expected) {
    return expected.truth.to(expected.dtype, false, /*copy=*/true);
  }

  /// Where the verdict places errors that `spoil` adds.
  static std::string locate(const std::function<void(const at::Tensor&)>& spoil) {
    const Expected expected = ones({4, 6, 20, 30});
    const at::Tensor actual = truth_of(expected);
    spoil(actual);
    return judge(actual, expected, {}).location;
  }
};

TEST_P(Judge, LargeWholeNumbersAreShownInFull) {
  const at::Tensor truth = at::tensor({int64_t{7}, int64_t{1} << 60});
  const at::Tensor actual = at::tensor({int64_t{7}, (int64_t{1} << 60) + 1}).to(device());
  const char* values = "expected 1152921504606846976, actual 1152921504606846977,";
  EXPECT_TRUE(contains(judge(actual, exactly(truth, at::kLong), {}).describe(), values));
  EXPECT_TRUE(contains(judge(actual[1], exactly(truth[1], at::kLong), {}).describe(), values));
}

TEST_P(Judge, TheMarginIs32) {
  const Expected expected = ones({8, 40});
  EXPECT_EQ(judge(truth_of(expected) + 32 * kNoise, expected, {}).grade, Grade::kPass);
  const Verdict verdict = judge(truth_of(expected) - 33 * kNoise, expected, {});
  EXPECT_EQ(verdict.grade, Grade::kFail);
  EXPECT_DOUBLE_EQ(verdict.ratio, 33);
}

TEST_P(Judge, OneBadElementIsFoundInAnyPiece) {
  const Expected expected = ones({1, 3, 1500, 1000});
  const at::Tensor actual = truth_of(expected);
  actual[0][2][1499][7].fill_(1.5);
  const Verdict verdict = judge(actual, expected, {});
  ASSERT_EQ(verdict.grade, Grade::kFail);
  EXPECT_TRUE(contains(verdict.describe(), "[0, 2, 1499, 7] expected 1, actual 1.5, allowed error 0.000488"));
  EXPECT_TRUE(contains(verdict.location, "a single element"));
}

TEST_P(Judge, ASmallChannelDoesNotHideBehindALargeOne) {
  const Expected expected = ones({5, 64});
  expected.truth[3].mul_(1e-6);
  expected.noise[3].mul_(1e-6);
  const at::Tensor actual = truth_of(expected);
  actual[3].zero_();
  const Verdict verdict = judge(actual, expected, {});
  EXPECT_EQ(verdict.grade, Grade::kFail);
  EXPECT_TRUE(contains(verdict.reason, "at index 3 of axis 0"));
}

TEST_P(Judge, SlicesUnder32ElementsArePooled) {
  const Expected expected = ones({70});
  expected.noise[69].fill_(1e-12);
  EXPECT_EQ(judge(truth_of(expected) + kNoise, expected, {}).grade, Grade::kPass);
}

TEST_P(Judge, PrecisionsAreToldApartOnNormalInputsOnly) {
  const auto grade = [](const Shape& shape, double times, const Rule& rule) {
    return judge(truth_of(ones(shape)) + times * kNoise, ones(shape), rule).grade;
  };
  const Rule tf32{.precision = Precision::kTf32, .signed_normal = true};
  EXPECT_EQ(grade({100}, 5, tf32), Grade::kFail);
  EXPECT_EQ(grade({100}, 4, tf32), Grade::kPass);
  EXPECT_EQ(grade({99}, 5, tf32), Grade::kPass);
  EXPECT_EQ(grade({100}, 5, {.precision = Precision::kTf32}), Grade::kPass);
  EXPECT_EQ(grade({100}, 5, {.precision = Precision::kFp32, .signed_normal = true}), Grade::kPass);
}

TEST_P(Judge, ShapeTypeAndCountMustMatch) {
  const Expected expected = ones({2, 3});
  EXPECT_TRUE(
      contains(judge(truth_of(expected).t(), expected, {}).reason, "the shape is (3, 2), but should be (2, 3)"));
  EXPECT_TRUE(contains(judge(expected.truth, expected, {}).reason, "the type is float64, but should be float32"));
  EXPECT_EQ(judge(at::Tensor(), expected, {}).grade, Grade::kFail);
  EXPECT_EQ(worst_grade(judge(Tensors{}, {expected}, {})), Grade::kFail);
}

TEST_P(Judge, ScalarsAndEmptyOutputs) {
  EXPECT_EQ(judge(truth_of(ones({})), ones({}), {}).grade, Grade::kPass);
  EXPECT_TRUE(contains(judge(truth_of(ones({})) * 2, ones({}), {}).describe(), "[] expected 1, actual 2"));
  EXPECT_EQ(judge(truth_of(ones({0, 3})), ones({0, 3}), {}).grade, Grade::kPass);
}

TEST_P(Judge, ExactMatchesTheLastBitAndTheKindOfNonFiniteValues) {
  const Expected expected = exactly(at::tensor({1.0, 0.0, double{INFINITY}, double{NAN}}), at::kFloat);
  const auto grade = [&](const std::vector<float>& values) {
    return judge(at::tensor(values), expected, {.precision = Precision::kExact}).grade;
  };
  EXPECT_EQ(grade({1, -0.0F, INFINITY, -NAN}), Grade::kPass);
  EXPECT_EQ(grade({std::nextafter(1.0F, 2.0F), 0, INFINITY, NAN}), Grade::kFail);
  EXPECT_EQ(grade({1, 0, -INFINITY, NAN}), Grade::kFail);
  EXPECT_EQ(grade({1, 0, NAN, NAN}), Grade::kFail);
  EXPECT_EQ(grade({1, 0, INFINITY, INFINITY}), Grade::kFail);
}

TEST_P(Judge, IndicesAreExactBeyondFloat64AndUnderAnyTolerance) {
  const int64_t large = int64_t{1} << 60;
  const Expected expected = exactly(at::tensor({large}), at::kLong);
  const Rule loose{.precision = Precision::kBf16, .tolerance = Tolerance{.atol = 10, .rtol = 10}};
  EXPECT_EQ(judge(at::tensor({large}), expected, loose).grade, Grade::kPass);
  EXPECT_EQ(judge(at::tensor({large + 1}), expected, loose).grade, Grade::kFail);
}

TEST_P(Judge, ElsewhereNanAndInfinityAreOneClass) {
  Expected expected = ones({3});
  expected.truth[0].fill_(INFINITY);
  const auto grade = [&](const std::vector<float>& values) { return judge(at::tensor(values), expected, {}).grade; };
  EXPECT_EQ(grade({NAN, 1, 1}), Grade::kPass);
  EXPECT_EQ(grade({3e38F, 1, 1}), Grade::kFail);
  EXPECT_EQ(grade({INFINITY, NAN, 1}), Grade::kFail);

  expected.may_be_nonfinite = at::tensor({1, 1, 0}).to(device(), at::kBool);
  EXPECT_EQ(grade({INFINITY, NAN, 1}), Grade::kPass);
  EXPECT_EQ(grade({1, 1, 1}), Grade::kFail);
  EXPECT_EQ(grade({INFINITY, 2, 1}), Grade::kFail);
  EXPECT_EQ(grade({INFINITY, NAN, NAN}), Grade::kFail);
}

TEST_P(Judge, ACheckThatCouldNotFailIsInconclusive) {
  const Expected expected = ones({50});
  const auto grade = [&](double noise, double error) {
    expected.noise.fill_(noise);
    return judge(truth_of(expected) + error, expected, {}).grade;
  };
  EXPECT_EQ(grade(0.010, 0), Grade::kPass);
  EXPECT_EQ(grade(0.011, 0), Grade::kInconclusive);
  EXPECT_EQ(grade(0.011, 1), Grade::kFail);
  EXPECT_EQ(grade(INFINITY, INFINITY), Grade::kInconclusive);
  expected.truth.zero_();
  EXPECT_EQ(grade(std::numeric_limits<float>::min(), 0), Grade::kPass);
  EXPECT_EQ(grade(1e-9, 0), Grade::kInconclusive);
}

TEST_P(Judge, AnExplicitToleranceReplacesTheNoise) {
  const Expected expected = ones({4});
  const Rule rule{.tolerance = Tolerance{.atol = 0.125, .rtol = 0.125}};
  EXPECT_EQ(judge(truth_of(expected) + 0.25, expected, rule).grade, Grade::kPass);
  EXPECT_EQ(judge(truth_of(expected) + 0.26, expected, rule).grade, Grade::kFail);
  EXPECT_EQ(judge(truth_of(expected) * NAN, expected, rule).grade, Grade::kFail);
}

TEST_P(Judge, StatisticsAreThoseOfPlainSumsAlongEveryAxis) {
  for (const Shape& shape : {Shape{7}, Shape{1, 700, 1}, Shape{3, 2, 5, 4, 9}, Shape{2, 1100, 2000}, Shape{70000, 3}}) {
    const Expected expected = ones(shape);
    const at::Tensor error = at::arange(element_count(shape), expected.truth.options()).sin().view(shape) * 33 * kNoise;
    const at::Tensor outliers = error.abs().gt(32 * kNoise);
    const Statistics statistics = gather_statistics(expected.truth + error, expected, {});
    EXPECT_EQ(statistics.total.outliers, outliers.sum().item<double>());
    EXPECT_EQ(statistics.first_outlier,
              outliers.any().item<bool>() ? outliers.to(at::kByte).argmax().item<int64_t>() : -1);
    EXPECT_NEAR(statistics.largest_error, error.abs().max().item<double>(), 1e-15);
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const at::Tensor squares = error.square().movedim(axis, 0).reshape({shape[axis], -1}).sum(1).cpu();
      std::vector<double> gathered;
      std::ranges::transform(statistics.slices[axis], std::back_inserter(gathered), &SliceSums::error_squares);
      EXPECT_TRUE(at::tensor(gathered).allclose(squares, 1e-9, 1e-18)) << format_shape(shape) << ", axis " << axis;
    }
  }
}

TEST_P(Judge, SamplesReportTheirPlaceInTheWholeOutput) {
  Expected expected = ones({2});
  expected.shape = {3, 5};
  expected.positions = at::tensor({int64_t{0}, int64_t{13}});
  const at::Tensor actual = at::ones({3, 5}, at::device(device()));
  actual[1].fill_(9);
  EXPECT_EQ(judge(actual, expected, {}).grade, Grade::kPass);
  actual[2][3].fill_(9);
  EXPECT_TRUE(contains(judge(actual, expected, {}).describe(), "[2, 3] expected 1, actual 9"));
}

TEST_P(Judge, SaysWhereTheErrorsSit) {
  EXPECT_TRUE(contains(locate([](auto& y) { y.select(2, 19).zero_(); }), "only index 19 (the last border) of axis 2"));
  EXPECT_TRUE(contains(locate([](auto& y) { y.select(1, 4).zero_(); }), "only index 4 of axis 1"));
  EXPECT_TRUE(contains(locate([](auto& y) { y.slice(3, 0, 30, 29).zero_(); }), "only both borders of axis 3"));
  EXPECT_TRUE(
      contains(locate([](auto& y) { y.narrow(3, 24, 6).zero_(); }), "only the tail, indices 24 to 29 of axis 3"));
  EXPECT_TRUE(contains(locate([](auto& y) { y.slice(2, 3, 20, 4).zero_(); }), "only indices 3 modulo 4 of axis 2"));
  EXPECT_TRUE(
      contains(locate([](auto& y) { y.flatten().slice(0, 14336).zero_(); }), "the tail, from flat position 14336"));
  EXPECT_TRUE(
      contains(locate([](auto& y) { y.zero_().slice(2, 1, -1).slice(3, 1, -1).fill_(1); }), "borders of axes 2, 3"));
  EXPECT_TRUE(contains(locate([](auto& y) { y.flatten().slice(0, 0, 14400, 7).zero_(); }), "scattered"));
  EXPECT_TRUE(contains(locate([](auto& y) { y.zero_(); }), "everywhere (14400 of 14400 elements)"));
}

ASSAY_ON_BOTH_DEVICES(Judge);

}  // namespace
}  // namespace assay
