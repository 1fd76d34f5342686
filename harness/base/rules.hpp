// The rules of the verdict, over statistics of an output's errors. They need no LibTorch. See docs/verdict.md.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "assay/harness/base/names.hpp"
#include "assay/harness/base/precision.hpp"
#include "assay/harness/base/shape.hpp"
#include "assay/kernels/common/host_device.hpp"

namespace assay {

/// How many times the noise an error may be. The same for every operator and case.
inline constexpr double kMargin = 32;
/// The same for the whole output's rms error: of a 16-bit output, and at tf32 on signed normal inputs.
inline constexpr double kPrecisionMargin = 4;
/// The share of an element's value that kMargin times the rms error of a rounding to bfloat16 makes up.
inline constexpr double kGrossShare = 0.05;

/// An explicit bound on each element: |actual - truth| <= atol + rtol * |truth|.
struct Tolerance {
  double atol = 0;
  double rtol = 0;
};

struct Rule {
  Precision precision = Precision::kFp32;
  /// The inputs are signed normal values, on which kPrecisionMargin holds.
  bool signed_normal = false;
  /// Replaces the noise for floating-point outputs.
  std::optional<Tolerance> tolerance;
  /// The inputs are of a family that is designed to be hard. A gradient that they leave undecided cannot fail either.
  bool extreme = false;
};

/// From best to worst.
enum class Grade : uint8_t { kPass, kInconclusive, kFail };

inline constexpr auto kGradeNames =
    names_of<Grade>("grade", {{Grade::kPass, "pass"}, {Grade::kInconclusive, "inconclusive"}, {Grade::kFail, "fail"}});

/// The rule that an output broke.
enum class Breach : uint8_t {
  kNone,
  kOutputCount,
  kUndefined,
  kShape,
  kType,
  kNonFinite,     ///< Finite and non-finite values are mixed up.
  kLargestError,  ///< Beyond kMargin times the largest noise, or at 16 bits its own and the rms noise.
  kSliceRms,      ///< Beyond kMargin times the rms noise, in one slice.
  kWholeRms,      ///< Beyond kPrecisionMargin times the rms noise.
  kTolerance,
  kEquality,
  kBias,   ///< The errors of a 16-bit output go with the truth, as those of a wrong scale do.
  kSlack,  ///< At a kink, a tie or a rounding boundary, a value is none that either side gives.
};

inline constexpr auto kBreachNames = names_of<Breach>("rule", {{Breach::kNone, "none"},
                                                               {Breach::kOutputCount, "output count"},
                                                               {Breach::kUndefined, "undefined"},
                                                               {Breach::kShape, "shape"},
                                                               {Breach::kType, "type"},
                                                               {Breach::kNonFinite, "non-finite"},
                                                               {Breach::kLargestError, "largest error"},
                                                               {Breach::kSliceRms, "slice rms"},
                                                               {Breach::kWholeRms, "whole rms"},
                                                               {Breach::kTolerance, "tolerance"},
                                                               {Breach::kEquality, "equality"},
                                                               {Breach::kBias, "bias"},
                                                               {Breach::kSlack, "slack"}});

struct Element {
  Shape index;
  double expected = 0;
  double actual = 0;
  double allowed = 0;
  /// The two values in full, where a double may not hold them, as with whole numbers. Otherwise empty.
  std::string expected_digits{};
  std::string actual_digits{};
};

struct Verdict {
  std::string output;
  Grade grade = Grade::kPass;
  /// The largest quotient of error and noise, over the whole output and its slices. kMargin is the limit.
  double ratio = 0;
  /// The whole output's rms error over its rms noise.
  double rms_ratio = 0;
  double largest_error = 0;
  double largest_allowed = 0;
  /// Unless it passed: which rule failed, or why none could.
  std::string reason;
  /// If values failed: the element furthest beyond what it is allowed, and where the errors sit.
  std::optional<Element> worst;
  std::string location;
  Breach breach = Breach::kNone;
  /// The share by which the output is too large as a whole: the slope of its errors over the truth.
  double bias = 0;
  /// How much of the squared error that slope accounts for, from 0 to 1.
  double bias_share = 0;
  /// The whole output's rms error over the truth's rms, if the noise is small enough to decide.
  double error_share = 0;

  /// A few lines for a person.
  [[nodiscard]] std::string describe() const;
};

/// Sums over the elements that share one index along one axis.
struct SliceSums {
  double error_squares = 0;
  double noise_squares = 0;
  double compared = 0;  ///< Elements that are finite on both sides.
  double outliers = 0;  ///< Elements beyond their own allowance.

  ASSAY_HOST_DEVICE SliceSums& operator+=(const SliceSums& other) {
    error_squares += other.error_squares;
    noise_squares += other.noise_squares;
    compared += other.compared;
    outliers += other.outliers;
    return *this;
  }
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
  /// Sums over the compared elements of noise^4, of signed error times truth, and of (noise times truth)^2.
  double noise_fourths = 0;
  double error_times_truth = 0;
  double noise_times_truth_squares = 0;
  /// Elements that have slack, and those of them that are beyond it. No sum above counts their errors.
  int64_t with_slack = 0;
  int64_t beyond_slack = 0;
  /// Among the outliers whose error is over kGrossShare of their truth.
  double largest_gross_error = 0;
};

/// What the shaken runs have shown about an output, beside its noise.
struct Traits {
  /// The coarsest format that its values have passed through.
  Precision format = Precision::kFp32;
  /// The rms bias of those runs. Without it, the bias is not tested.
  std::optional<double> bias_noise;
  bool is_gradient = false;
};

/// What the rules need to know of an output, beside its statistics.
struct Subject {
  std::string name;
  Shape shape;
  bool whole_numbers = false;
  /// It has no noise, and must be equal to the truth.
  bool exact = false;
  /// If only samples were compared: the flat position of each.
  std::function<int64_t(int64_t sample)> position_of;
  Traits traits;
};

Verdict decide(const Statistics& statistics, const Subject& subject, const Rule& rule);

/// Whether an output that failed is about as near the truth as the reference's `own` result, which failed too.
bool fails_alike(const Verdict& failed, const Verdict& own, const Rule& rule);

Grade worst_grade(const std::vector<Verdict>& verdicts);
double largest_ratio(const std::vector<Verdict>& verdicts);

/// The descriptions of those that did not pass.
std::string describe(const std::vector<Verdict>& verdicts);

}  // namespace assay
