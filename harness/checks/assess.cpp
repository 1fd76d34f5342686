#include "assay/harness/checks/assess.hpp"

#include "assay/harness/base/names.hpp"
#include "assay/harness/base/progress.hpp"

namespace assay {
namespace {

std::string precision_met(const Tensors& outputs, const Rule& rule, const ExpectedAt& looser) {
  for (const Precision precision : {Precision::kFp32, Precision::kTf32, Precision::kFp16, Precision::kBf16}) {
    const std::vector<Expected> expected = precision > rule.precision ? looser(precision) : std::vector<Expected>();
    if (!expected.empty() && worst_grade(judge(outputs, expected, {precision, rule.signed_normal})) == Grade::kPass) {
      return concat("on these inputs the result would have met ", name_of(precision));
    }
  }
  return "no looser precision would have passed it";
}

}  // namespace

Outcome assess(const GuardedRun& run, const std::vector<Expected>& expected, const Rule& rule,
               const ExpectedAt& looser) {
  report_progress("comparing");
  const std::vector<Verdict> verdicts = judge(run.outputs, expected, rule);
  Outcome outcome{.path = run.route.path, .ratio = largest_ratio(verdicts), .guards = run.guards};
  for (const Verdict& verdict : verdicts) {
    outcome.rms_ratio = std::max(outcome.rms_ratio, verdict.rms_ratio);
  }
  std::vector<std::string> findings;
  for (const GuardResult& guard : run.guards) {
    if (guard.state == GuardState::kFailed) {
      findings.push_back(concat("guard '", guard.name, "': ", guard.detail));
    }
  }
  const Grade grade = worst_grade(verdicts);
  if (!findings.empty() || grade != Grade::kPass) {
    outcome.status = findings.empty() && grade == Grade::kInconclusive ? Status::kInconclusive : Status::kFailed;
  }
  if (grade != Grade::kPass) {
    findings.push_back(describe(verdicts));
  }
  const bool has_wrong_values =
      std::ranges::any_of(verdicts, [](const Verdict& verdict) { return verdict.worst.has_value(); });
  if (has_wrong_values && looser && !rule.tolerance) {
    findings.push_back(precision_met(run.outputs, rule, looser));
  }
  outcome.report = join(findings, "\n");
  return outcome;
}

std::string message_of(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch != nullptr ? from_torch->what_without_backtrace() : error.what();
}

}  // namespace assay
