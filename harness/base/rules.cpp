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

std::string brief(double value) { return concat(std::setprecision(3), value); }

double quotient(double error, double noise) { return error == 0 || std::isinf(noise) ? 0 : error / noise; }

double rms_ratio(const SliceSums& sums) { return std::sqrt(quotient(sums.error_squares, sums.noise_squares)); }

struct WorstSlice {
  double ratio = 0;
  size_t axis = 0;
  size_t first = 0;
  size_t last = 0;
};

WorstSlice find_worst_slice(const Statistics& statistics) {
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
        if (rms_ratio(pool) > worst.ratio) {
          worst = {.ratio = rms_ratio(pool), .axis = axis, .first = first, .last = i};
        }
        pool = {};
        first = i + 1;
      }
    }
  }
  return worst;
}

void breach(Verdict& verdict, Breach rule, std::string reason) {
  verdict.breach = rule;
  verdict.reason = std::move(reason);
}

/// Sets the ratios, and the first rule that the output breaks.
void apply_noise_rules(const Statistics& statistics, const Subject& subject, const Rule& rule, Verdict& verdict) {
  const double peak = quotient(statistics.largest_error, statistics.largest_noise);
  const WorstSlice slice = find_worst_slice(statistics);
  verdict.ratio = std::max(peak, slice.ratio);
  verdict.rms_ratio = rms_ratio(statistics.total);
  verdict.largest_allowed = kMargin * statistics.largest_noise;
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
  } else if (rule.precision > Precision::kFp32 && rule.signed_normal &&
             statistics.total.compared >= kLeastPrecisionElements && verdict.rms_ratio > kPrecisionMargin) {
    breach(verdict, Breach::kWholeRms,
           concat("the rms error is ", brief(verdict.rms_ratio), " times the rms noise of ", name_of(rule.precision),
                  " (limit ", kPrecisionMargin, ")"));
  }
}

/// Why a pass would mean nothing, or an empty string.
std::string why_inconclusive(const Statistics& statistics) {
  if (std::isinf(statistics.largest_noise)) {
    return "honest runs overflow on these inputs, so no error could fail";
  }
  if (statistics.total.compared == 0) {
    return "";
  }
  // An output that is zero however it is shaken has no signal, and yet is a strict check.
  const double floor = 2 * kMargin * std::numeric_limits<float>::min();
  const double allowed = kMargin * std::sqrt(statistics.total.noise_squares / statistics.total.compared);
  const double signal = std::sqrt(statistics.truth_squares / statistics.total.compared);
  if (allowed <= kConclusiveShare * signal + (signal == 0 ? floor : 0)) {
    return "";
  }
  return concat("the allowed rms error, ", brief(allowed), ", is over a third of the signal, ", brief(signal),
                ", so a wrong result could pass");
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

  if (verdict.breach != Breach::kNone) {
    verdict.grade = Grade::kFail;
    verdict.location = locate_errors(statistics, sampled);
    Element worst = statistics.worst;
    if (sampled) {
      worst.index = unravel(subject.position_of(worst.index[0]), subject.shape);
    }
    worst.index.resize(subject.shape.size());
    verdict.worst = worst;
  } else if (derived) {
    verdict.reason = why_inconclusive(statistics);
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
    text += concat(std::setprecision(look_alike ? std::numeric_limits<double>::max_digits10 : kFloat32Digits),
                   "\n  worst element: [", join(worst->index, ", "), "] expected ", worst->expected, ", actual ",
                   worst->actual, ", allowed error ", brief(worst->allowed), "\n  errors sit: ", location);
  }
  return text;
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
