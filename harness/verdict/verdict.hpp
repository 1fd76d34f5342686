// The verdict: a pure function of actual values, truth and noise. See docs/verdict.md.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "assay/harness/core/precision.hpp"
#include "assay/harness/core/tensors.hpp"

namespace assay {

/// How many times the noise an error may be. The same for every operator and case.
inline constexpr double kMargin = 32;
/// The same for the whole output's rms error below fp32, on signed normal inputs.
inline constexpr double kPrecisionMargin = 4;

/// What one output should be.
struct Expected {
  std::string name;
  Shape shape;
  at::ScalarType dtype = at::kFloat;
  /// float64, or int64 for an output of whole numbers.
  at::Tensor truth;
  /// Undefined if the output must be equal to the truth.
  at::Tensor noise;
  /// Optional. Where a non-finite value passes although the truth is finite.
  at::Tensor may_be_nonfinite;
  /// Optional. The flat positions that the tensors above hold, if they are samples of the output.
  at::Tensor positions;

  [[nodiscard]] bool is_exact() const { return !noise.defined(); }
};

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
};

/// From best to worst.
enum class Grade : uint8_t { kPass, kInconclusive, kFail };

struct Element {
  Shape index;
  double expected = 0;
  double actual = 0;
  double allowed = 0;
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

  /// A few lines for a person.
  [[nodiscard]] std::string describe() const;
};

/// Compares on the truth's device, in pieces of bounded size.
Verdict judge(const at::Tensor& actual, const Expected& expected, const Rule& rule);

/// One verdict for each output, or a single failure if their number is wrong.
std::vector<Verdict> judge(const Tensors& actual, const std::vector<Expected>& expected, const Rule& rule);

Grade worst_grade(const std::vector<Verdict>& verdicts);
double largest_ratio(const std::vector<Verdict>& verdicts);

/// The descriptions of those that did not pass.
std::string describe(const std::vector<Verdict>& verdicts);

}  // namespace assay
