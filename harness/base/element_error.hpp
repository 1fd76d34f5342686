// How one element of an output compares with its truth. Every verdict rests on this, on the host and on a GPU.
#pragma once

#include <cmath>

#include "assay/harness/base/rules.hpp"
#include "assay/kernels/common/host_device.hpp"

namespace assay {

/// What an element's error is held against.
enum class Bound : uint8_t { kNoise, kTolerance, kEquality };

struct ElementError {
  /// 0 unless `compared`.
  double error = 0;
  /// Under a tolerance, the allowance.
  double noise = 0;
  double allowed = 0;
  /// Finite on both sides.
  bool compared = false;
  /// Finite on one side only, or non-finite of the wrong kind where that matters.
  bool misplaced = false;
  /// Misplaced, or beyond its allowance.
  bool outlier = false;
  /// Its slack alone bounds it.
  bool has_slack = false;

  /// Ranks the elements. Without an allowance the plain error does, and an outlier always outranks the rest.
  [[nodiscard]] ASSAY_HOST_DEVICE double excess() const {
    return misplaced ? HUGE_VAL : (allowed > 0 ? error / allowed : error) + (outlier ? 1 : 0);
  }
};

/// Row-major elements of an output, or of a part of it, in the memory of one device.
struct Comparands {
  Bound bound = Bound::kNoise;
  Tolerance tolerance;
  const double* actual = nullptr;
  const double* truth = nullptr;
  /// For Bound::kNoise. `may_be_nonfinite` may be null.
  const double* noise = nullptr;
  const uint8_t* may_be_nonfinite = nullptr;
  /// For Bound::kEquality, which only the elements' own type can decide: a double cannot hold every int64.
  const uint8_t* equal = nullptr;
  /// May be null. See Expected::slack.
  const double* slack = nullptr;

  [[nodiscard]] ASSAY_HOST_DEVICE ElementError compare(int64_t i) const {
    if (slack != nullptr && slack[i] > 0 && bound != Bound::kTolerance) {
      const bool within = std::isinf(slack[i]) || std::fabs(actual[i] - truth[i]) <= slack[i];
      return {.allowed = slack[i], .outlier = !within, .has_slack = true};
    }
    const bool actual_finite = std::isfinite(actual[i]);
    const bool truth_finite = std::isfinite(truth[i]);
    ElementError result{.compared = actual_finite && truth_finite};
    result.error = result.compared ? std::fabs(actual[i] - truth[i]) : 0;
    if (bound == Bound::kEquality) {
      result.outlier = equal[i] == 0;
      result.misplaced = result.outlier && !result.compared;
      result.error = result.outlier ? result.error : 0;
      return result;
    }
    if (bound == Bound::kNoise) {
      // Where honest runs overflow, so may this one; the infinite noise makes the verdict inconclusive.
      const bool overflows = std::isinf(noise[i]);
      const bool excused = !actual_finite && (overflows || (may_be_nonfinite != nullptr && may_be_nonfinite[i] != 0));
      result.misplaced = actual_finite != truth_finite && !excused;
      result.noise = result.compared || overflows ? noise[i] : 0;
      result.allowed = kMargin * result.noise;
    } else {
      result.misplaced = !result.compared && actual[i] != truth[i] && !(std::isnan(actual[i]) && std::isnan(truth[i]));
      result.noise = result.compared ? tolerance.atol + tolerance.rtol * std::fabs(truth[i]) : 0;
      result.allowed = result.noise;
    }
    result.outlier = result.misplaced || result.error > result.allowed;
    return result;
  }
};

/// The errors of a set of elements. The order in which they are added changes only the rounding of the sums.
struct ErrorSummary {
  static constexpr int64_t kNowhere = INT64_MAX;

  SliceSums sums;
  double truth_squares = 0;
  double largest_error = 0;
  double largest_noise = 0;
  int64_t misplaced = 0;
  int64_t first_outlier = kNowhere;
  double worst_excess = -1;
  /// The position and the values of the first element that has that excess.
  int64_t worst = kNowhere;
  double worst_truth = 0;
  double worst_actual = 0;
  double worst_allowed = 0;
  double noise_fourths = 0;
  double error_times_truth = 0;
  double noise_times_truth_squares = 0;
  int64_t with_slack = 0;
  int64_t beyond_slack = 0;
  double largest_gross_error = 0;

  /// Of the element at position `i` alone.
  [[nodiscard]] ASSAY_HOST_DEVICE static ErrorSummary of(const Comparands& values, int64_t i) {
    const ElementError element = values.compare(i);
    const double truth = element.compared ? values.truth[i] : 0;
    const double noise_square = element.compared ? element.noise * element.noise : 0;
    return {
        .sums = {element.error * element.error, element.noise * element.noise, element.compared ? 1.0 : 0.0,
                 element.outlier ? 1.0 : 0.0},
        .truth_squares = truth * truth,
        .largest_error = element.error,
        .largest_noise = element.noise,
        .misplaced = element.misplaced ? 1 : 0,
        .first_outlier = element.outlier ? i : kNowhere,
        .worst_excess = element.excess(),
        .worst = i,
        .worst_truth = values.truth[i],
        .worst_actual = values.actual[i],
        .worst_allowed = element.allowed,
        .noise_fourths = noise_square * noise_square,
        .error_times_truth = element.compared ? (values.actual[i] - truth) * truth : 0,
        .noise_times_truth_squares = noise_square * truth * truth,
        .with_slack = element.has_slack ? 1 : 0,
        .beyond_slack = element.has_slack && element.outlier ? 1 : 0,
        .largest_gross_error = element.outlier && element.error > kGrossShare * std::fabs(truth) ? element.error : 0,
    };
  }

  ASSAY_HOST_DEVICE ErrorSummary& operator+=(const ErrorSummary& other) {
    sums += other.sums;
    truth_squares += other.truth_squares;
    largest_error = other.largest_error > largest_error ? other.largest_error : largest_error;
    largest_noise = other.largest_noise > largest_noise ? other.largest_noise : largest_noise;
    misplaced += other.misplaced;
    noise_fourths += other.noise_fourths;
    error_times_truth += other.error_times_truth;
    noise_times_truth_squares += other.noise_times_truth_squares;
    with_slack += other.with_slack;
    beyond_slack += other.beyond_slack;
    largest_gross_error =
        other.largest_gross_error > largest_gross_error ? other.largest_gross_error : largest_gross_error;
    first_outlier = other.first_outlier < first_outlier ? other.first_outlier : first_outlier;
    if (other.worst_excess > worst_excess || (other.worst_excess == worst_excess && other.worst < worst)) {
      worst_excess = other.worst_excess;
      worst = other.worst;
      worst_truth = other.worst_truth;
      worst_actual = other.worst_actual;
      worst_allowed = other.worst_allowed;
    }
    return *this;
  }
};

}  // namespace assay
