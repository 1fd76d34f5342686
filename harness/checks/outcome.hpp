// What a check found. Every door renders this.
#pragma once

#include "assay/harness/base/rules.hpp"
#include "assay/harness/guards/guards.hpp"

namespace assay {

enum class Status : uint8_t {
  kPassed,
  kFailed,
  kInconclusive,
  kSkipped,   ///< It needs a GPU, and there is none.
  kExcluded,  ///< These inputs cannot judge this problem.
  kUnusable,  ///< Bad parameters or an unreadable file: not the candidate's fault.
};

inline constexpr auto kStatusNames = names_of<Status>("status", {{Status::kPassed, "passed"},
                                                                 {Status::kFailed, "failed"},
                                                                 {Status::kInconclusive, "inconclusive"},
                                                                 {Status::kSkipped, "skipped"},
                                                                 {Status::kExcluded, "excluded"},
                                                                 {Status::kUnusable, "unusable"}});

struct Outcome {
  Status status = Status::kPassed;
  /// Unless it passed: the evidence or the reason, for a person. Programs read the other members.
  std::string report;
  std::string path;
  /// The largest among the verdicts.
  double ratio = 0;
  double rms_ratio = 0;
  int64_t peak_gpu_bytes = 0;
  std::vector<GuardResult> guards;
  /// One for each output, with its grade, the rule that it broke, and the place. They are of the first launch, or of
  /// the first repeat that failed.
  std::vector<Verdict> verdicts;
  /// The strictest of the precisions tried at which the values are right. For wrong values, it is a looser one than
  /// was required, if there is one.
  std::optional<Precision> precision_met;
  /// Of wrong values: their errors have the size and the spread of rounding at `precision_met`.
  bool looks_like_rounding = false;
  /// Launches on the same inputs failed in different ways, or only some of them failed.
  bool failures_vary = false;

  [[nodiscard]] bool has_failed(Guard guard) const {
    return std::ranges::any_of(guards, [name = name_of(guard)](const GuardResult& result) {
      return result.name == name && result.state == GuardState::kFailed;
    });
  }

  /// It wrote outside its outputs, which is a fault whatever the inputs and parameters are.
  [[nodiscard]] bool damages_memory() const { return has_failed(Guard::kStrayWrites) || has_failed(Guard::kInputs); }
};

}  // namespace assay
