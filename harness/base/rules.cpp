#include "assay/harness/base/rules.hpp"

#include <cmath>
#include <iomanip>
#include <limits>

#include "assay/harness/base/diagnosis.hpp"
#include "assay/harness/base/names.hpp"

namespace assay {
namespace {

/// Neighbouring slices are pooled until they hold this many elements, since fewer give no steady rms.
constexpr double kLeastSliceElements = 32;
constexpr double kLeastPrecisionElements = 100;
/// The share of the signal that the allowance may reach before a pass means nothing.
constexpr double kConclusiveShare = 1.0 / 3;

/// With more of its elements than this left to their slack, an output is not decided.
constexpr double kMaxSlackShare = 0.9;
/// A truth that is this small beside its noise is zero but for float64's own rounding.
constexpr double kZeroShare = 1e-5;

std::string brief(double value) { return concat(std::setprecision(3), value); }

double quotient(double error, double noise) { return error == 0 || std::isinf(noise) ? 0 : error / noise; }

double rms_ratio(const SliceSums& sums) { return std::sqrt(quotient(sums.error_squares, sums.noise_squares)); }

struct WorstSlice {
  double ratio = 0;
  size_t axis = 0;
  size_t first = 0;
  size_t last = 0;
};

/// A gradient that is zero by structure, as that of a recurrence's first gate is, has no noise of its own. But a kernel
/// may find it as a difference of sums, so such a slice is held to the noise of the whole.
double slice_ratio(SliceSums slice, const SliceSums& total, bool is_gradient) {
  constexpr double kNoNoise = 2.0 * std::numeric_limits<float>::min();
  if (is_gradient && slice.compared > 0 && slice.noise_squares <= slice.compared * kNoNoise * kNoNoise) {
    slice.noise_squares = slice.compared * total.noise_squares / total.compared;
  }
  return rms_ratio(slice);
}

WorstSlice find_worst_slice(const Statistics& statistics, bool is_gradient) {
  WorstSlice worst;
  for (size_t axis = 0; axis < statistics.slices.size(); ++axis) {
    const auto& slices = statistics.slices[axis];
    double remaining = statistics.total.compared;
    SliceSums pool;
    size_t first = 0;
    for (size_t i = 0; i < slices.size(); ++i) {
      pool += slices[i];
      remaining -= slices[i].compared;
      if (i + 1 == slices.size() || (pool.compared >= kLeastSliceElements && remaining >= kLeastSliceElements)) {
        if (const double ratio = slice_ratio(pool, statistics.total, is_gradient); ratio > worst.ratio) {
          worst = {.ratio = ratio, .axis = axis, .first = first, .last = i};
        }
        pool = {};
        first = i + 1;
      }
    }
  }
  return worst;
}

/// The limit on the whole output's rms error over its rms noise, if a test of it is sound.
std::optional<double> whole_rms_limit(const Statistics& statistics, const Subject& subject, const Rule& rule) {
  if (rule.precision > Precision::kFp32 && rule.signed_normal && !subject.traits.is_gradient &&
      statistics.total.compared >= kLeastPrecisionElements) {
    return kPrecisionMargin;
  }
  const bool is_coarse = stores_halves(subject.traits.format) ||
                         (rule.precision > Precision::kFp32 && rule.signed_normal && subject.traits.is_gradient);
  if (!is_coarse || statistics.noise_fourths == 0 || std::isinf(statistics.noise_fourths)) {
    return std::nullopt;
  }
  // Where a few elements carry the noise, its rms is less steady. The limit rises to 16 for a single one.
  constexpr double kWidening = 10.0 / 3;
  const double carriers = std::pow(statistics.total.noise_squares, 2) / statistics.noise_fourths;
  const double unsteadiness = 1 / std::sqrt(carriers) - 1 / std::sqrt(kLeastPrecisionElements);
  return kPrecisionMargin * (1 + kWidening * std::max(unsteadiness, 0.0));
}

/// The largest bias of an honest 16-bit output. Rounding errors do not go with the truth, unless they are shared.
std::optional<double> bias_limit(const Statistics& statistics, const Traits& traits) {
  if (!stores_halves(traits.format) || !traits.bias_noise ||
      statistics.truth_squares <= statistics.total.noise_squares) {
    return std::nullopt;
  }
  // A rounded constant, such as a scale, and a conversion that truncates.
  const double constants = 1.5 * rounding_unit(traits.format);
  const double shared = 6 * *traits.bias_noise;
  const double by_chance =
      kPrecisionMargin * std::sqrt(statistics.noise_times_truth_squares) / statistics.truth_squares;
  const double second_order = statistics.total.noise_squares / statistics.truth_squares;
  return std::max(std::hypot(constants, by_chance), shared) + second_order;
}

/// At 16 bits, the largest noise allows a small element to be altogether wrong. Its own noise is too unsteady to hold
/// it to, unless the error is also far beyond the rms noise.
double gross_ratio(const Statistics& statistics, const Subject& subject, const Rule& rule) {
  if (rule.extreme || !stores_halves(subject.traits.format) || statistics.largest_gross_error == 0) {
    return 0;
  }
  return quotient(statistics.largest_gross_error,
                  std::sqrt(statistics.total.noise_squares / statistics.total.compared));
}

std::string percent(double share) { return brief(100 * share) + "%"; }

void breach(Verdict& verdict, Breach rule, std::string reason) {
  verdict.breach = rule;
  verdict.reason = std::move(reason);
}

/// Sets the ratios, and the first rule that the output breaks.
void apply_noise_rules(const Statistics& statistics, const Subject& subject, const Rule& rule, Verdict& verdict) {
  const double peak = quotient(statistics.largest_error, statistics.largest_noise);
  const WorstSlice slice = find_worst_slice(statistics, subject.traits.is_gradient);
  verdict.ratio = std::max(peak, slice.ratio);
  verdict.rms_ratio = rms_ratio(statistics.total);
  verdict.largest_allowed = kMargin * statistics.largest_noise;
  verdict.bias = statistics.truth_squares > 0 ? statistics.error_times_truth / statistics.truth_squares : 0;
  verdict.bias_share = quotient(verdict.bias * statistics.error_times_truth, statistics.total.error_squares);
  const std::optional<double> rms_limit = whole_rms_limit(statistics, subject, rule);
  const std::optional<double> most_bias = bias_limit(statistics, subject.traits);
  if (statistics.misplaced_nonfinite > 0) {
    verdict.ratio = std::numeric_limits<double>::infinity();
    breach(verdict, Breach::kNonFinite,
           concat("finite and non-finite values are mixed up in ", statistics.misplaced_nonfinite, " places"));
  } else if (peak > kMargin) {
    breach(verdict, Breach::kLargestError,
           concat("the largest error is ", brief(peak), " times the largest noise (limit ", kMargin, ")"));
  } else if (slice.ratio > kMargin) {
    const std::string range =
        slice.first == slice.last ? concat("index ", slice.first) : concat("indices ", slice.first, " to ", slice.last);
    breach(verdict, Breach::kSliceRms,
           concat("the rms error is ", brief(slice.ratio), " times the rms noise (limit ", kMargin, ") at ", range,
                  subject.position_of ? " of the samples" : concat(" of axis ", slice.axis)));
  } else if (rms_limit && verdict.rms_ratio > *rms_limit) {
    breach(verdict, Breach::kWholeRms,
           concat("the rms error is ", brief(verdict.rms_ratio), " times the rms noise of ",
                  name_of(std::max(rule.precision, subject.traits.format)), " (limit ", brief(*rms_limit), ")"));
  } else if (most_bias && std::abs(verdict.bias) > *most_bias) {
    breach(verdict, Breach::kBias,
           concat("the values are ", percent(std::abs(verdict.bias)), verdict.bias > 0 ? " too large" : " too small",
                  " as a whole, and rounding explains ", percent(*most_bias), " at most"));
  } else if (const double gross = gross_ratio(statistics, subject, rule); gross > kMargin) {
    verdict.ratio = gross;
    breach(verdict, Breach::kLargestError,
           concat("an element's error is ", brief(gross), " times the rms noise, and beyond its own allowance (limit ",
                  kMargin, ")"));
  }
}

/// Why a pass would mean nothing, or an empty string.
std::string why_inconclusive(const Statistics& statistics, const Subject& subject, const Rule& rule) {
  if (std::isinf(statistics.largest_noise)) {
    return "honest runs overflow on these inputs, so no error could fail";
  }
  if (static_cast<double>(statistics.with_slack) >
      kMaxSlackShare * static_cast<double>(element_count(statistics.shape))) {
    return "nearly every element lies at a kink, a tie or a rounding boundary";
  }
  if (statistics.total.compared == 0 || subject.exact) {
    return "";
  }
  const double noise = std::sqrt(statistics.total.noise_squares / statistics.total.compared);
  const double signal = std::sqrt(statistics.truth_squares / statistics.total.compared);
  // Some gradients vanish by symmetry, as that of a bias before a norm does. Then only noise is right.
  if (subject.traits.is_gradient && !rule.extreme && signal <= kZeroShare * noise) {
    return "";
  }
  // An output that is zero however it is shaken has no signal, and yet is a strict check.
  const double floor = 2 * kMargin * std::numeric_limits<float>::min();
  const bool is_coarse = stores_halves(subject.traits.format) || subject.traits.is_gradient;
  const double allowed = (is_coarse ? whole_rms_limit(statistics, subject, rule).value_or(kMargin) : kMargin) * noise;
  if (allowed <= kConclusiveShare * signal + (signal == 0 ? floor : 0)) {
    return "";
  }
  return concat("the allowed rms error, ", brief(allowed), ", is over a third of the signal, ", brief(signal),
                ", so a wrong result could pass. Try a finer precision, or inputs on which less cancels or saturates");
}

}  // namespace

Verdict decide(const Statistics& statistics, const Subject& subject, const Rule& rule) {
  Verdict verdict{.output = subject.name, .largest_error = statistics.largest_error};
  const bool sampled = subject.position_of != nullptr;
  const std::optional<Tolerance> tolerance = subject.whole_numbers ? std::nullopt : rule.tolerance;
  const bool derived = !tolerance && !subject.exact;
  if (derived) {
    apply_noise_rules(statistics, subject, rule, verdict);
  } else {
    verdict.largest_allowed = statistics.largest_noise;
    if (statistics.total.outliers > 0 && tolerance) {
      breach(verdict, Breach::kTolerance,
             concat("values lie outside atol ", tolerance->atol, " and rtol ", tolerance->rtol));
    } else if (statistics.total.outliers > 0) {
      breach(verdict, Breach::kEquality, "values differ where they must be equal");
    }
  }

  if (verdict.breach == Breach::kNone && statistics.beyond_slack > 0) {
    breach(verdict, Breach::kSlack, "at a kink or a tie, a value is none that either side gives");
  }

  const std::string doubt = tolerance ? "" : why_inconclusive(statistics, subject, rule);
  if (derived && doubt.empty()) {
    verdict.error_share = std::sqrt(quotient(statistics.total.error_squares, statistics.truth_squares));
  }
  if (rule.extreme && subject.traits.is_gradient && !doubt.empty()) {
    verdict.breach = Breach::kNone;
  }
  if (verdict.breach != Breach::kNone) {
    verdict.grade = Grade::kFail;
    verdict.location = locate_errors(statistics, sampled);
    Element worst = statistics.worst;
    if (sampled) {
      worst.index = unravel(subject.position_of(worst.index[0]), subject.shape);
    }
    worst.index.resize(subject.shape.size());
    verdict.worst = worst;
  } else {
    verdict.reason = doubt;
    verdict.grade = verdict.reason.empty() ? Grade::kPass : Grade::kInconclusive;
  }
  return verdict;
}

std::string Verdict::describe() const {
  if (grade == Grade::kPass) {
    return concat(output, ": the largest error is ", brief(largest_error), ", and ", brief(largest_allowed),
                  " is allowed");
  }
  std::string text = concat(output, ": ", reason);
  if (worst) {
    constexpr int kFloat32Digits = 9;
    const bool look_alike = static_cast<float>(worst->expected) == static_cast<float>(worst->actual);
    const auto digits = [look_alike](double value, const std::string& in_full) {
      const int count = look_alike ? std::numeric_limits<double>::max_digits10 : kFloat32Digits;
      return in_full.empty() ? concat(std::setprecision(count), value) : in_full;
    };
    text += concat("\n  worst element: [", join(worst->index, ", "), "] expected ",
                   digits(worst->expected, worst->expected_digits), ", actual ",
                   digits(worst->actual, worst->actual_digits), ", allowed error ", brief(worst->allowed),
                   "\n  errors sit: ", location);
  }
  return text;
}

bool fails_alike(const Verdict& failed, const Verdict& own, const Rule& rule) {
  if (own.breach == Breach::kNonFinite) {
    return true;
  }
  // A result that is this far off is of no use, and neither are zeros.
  const bool is_gross = failed.error_share > kConclusiveShare;
  if (rule.extreme) {
    // Two results that have both broken down may lie at any distances.
    return !is_gross || kConclusiveShare * std::min(failed.error_share, 1.0) <= own.error_share;
  }
  // On ordinary inputs, it must then be what the reference itself gives.
  constexpr double kSameSize = 1.1;
  const auto [less, more] = std::minmax(failed.error_share, own.error_share);
  return failed.breach != Breach::kNonFinite && failed.largest_error <= kMargin * own.largest_error &&
         failed.rms_ratio <= std::max(kMargin, kPrecisionMargin * own.rms_ratio) &&
         (!is_gross || more <= kSameSize * less);
}

Grade worst_grade(const std::vector<Verdict>& verdicts) {
  return verdicts.empty() ? Grade::kPass : std::ranges::max(verdicts, {}, &Verdict::grade).grade;
}

double largest_ratio(const std::vector<Verdict>& verdicts) {
  return verdicts.empty() ? 0 : std::ranges::max(verdicts, {}, &Verdict::ratio).ratio;
}

std::string describe(const std::vector<Verdict>& verdicts) {
  std::vector<std::string> lines;
  for (const Verdict& verdict : verdicts) {
    if (verdict.grade != Grade::kPass) {
      lines.push_back(verdict.describe());
    }
  }
  return join(lines, "\n");
}

}  // namespace assay
