#include "assay/harness/checks/pipeline.hpp"

#include <ranges>
#include <set>

#include "assay/harness/base/names.hpp"
#include "assay/harness/base/progress.hpp"
#include "assay/harness/verdict/rounding.hpp"
#include "assay/harness/verdict/truth.hpp"

namespace assay {
namespace {

bool fails(const std::vector<Verdict>& verdicts) { return worst_grade(verdicts) == Grade::kFail; }

bool has_wrong_values(const std::vector<Verdict>& verdicts) {
  return std::ranges::any_of(verdicts, [](const Verdict& verdict) { return verdict.worst.has_value(); });
}

struct Graded {
  Tensors outputs;
  std::vector<Verdict> verdicts;
};

class Pipeline {
 public:
  explicit Pipeline(const PipelineRequest& request)
      : request_(request),
        required_(request.rule.precision),
        precision_(std::min(request.strictest.value_or(required_), required_)),
        expected_(request.expected_at(precision_)) {}

  Outcome run() && {
    GuardedRun run;
    try {
      run = request_.launch([this](const Tensors& outputs) { return !fails(grade(outputs)); });
    } catch (const LaunchFailed& error) {
      return {.status = Status::kFailed, .report = concat("the launch failed: ", error.what())};
    }
    report_progress("comparing");
    Graded shown{run.outputs, grade(run.outputs)};
    if (first_failure_ && !fails(shown.verdicts)) {
      shown = std::move(*first_failure_);
    }

    Outcome outcome{
        .path = run.route.path,
        .ratio = largest_ratio(shown.verdicts),
        .guards = std::move(run.guards),
        .verdicts = std::move(shown.verdicts),
        .failures_vary = descriptions_.size() > 1 && first_failure_.has_value(),
    };
    for (const Verdict& verdict : outcome.verdicts) {
      outcome.rms_ratio = std::max(outcome.rms_ratio, verdict.rms_ratio);
    }
    conclude(outcome, shown.outputs);
    return outcome;
  }

 private:
  [[nodiscard]] std::vector<Verdict> verdicts_on(const Tensors& outputs) const {
    Rule rule = request_.rule;
    rule.precision = precision_;
    return judge(outputs, expected_, rule, request_.compare_on);
  }

  void hold_to(Precision precision) {
    if (precision != precision_) {
      expected_.clear();  // First, since it may take gigabytes.
      expected_ = request_.expected_at(precision);
      precision_ = precision;
    }
  }

  /// Loosens the precision until the outputs meet it, or it is the one required.
  std::vector<Verdict> grade(const Tensors& outputs) {
    std::vector<Verdict> verdicts = verdicts_on(outputs);
    while (fails(verdicts) && precision_ != required_) {
      hold_to(looser_than(precision_).front());
      verdicts = verdicts_on(outputs);
    }
    if (request_.second_look && !has_looked_again_ && has_wrong_values(verdicts)) {
      has_looked_again_ = true;
      expected_.clear();
      expected_ = request_.second_look(required_);
      verdicts = verdicts_on(outputs);
    }
    descriptions_.insert(describe(verdicts));
    if (fails(verdicts) && !first_failure_) {
      first_failure_ = {outputs, verdicts};
    }
    return verdicts;
  }

  bool is_excused(const Outcome& outcome) {
    if (!request_.reference_outputs || outcome.damages_memory()) {
      return false;
    }
    hold_to(required_);
    const std::vector<Verdict> own = verdicts_on(request_.reference_outputs());
    const auto is_shared = [this](const Verdict& ours, const Verdict& theirs) {
      return ours.grade != Grade::kFail ||
             (ours.worst && theirs.grade == Grade::kFail && fails_alike(ours, theirs, request_.rule));
    };
    return fails(own) && std::ranges::equal(outcome.verdicts, own, is_shared);
  }

  void find_looser_precision(Outcome& outcome, const Tensors& outputs) {
    for (const Precision precision : looser_than(required_)) {
      hold_to(precision);
      if (expected_.empty()) {
        continue;
      }
      if (const std::vector<Verdict> verdicts = verdicts_on(outputs); worst_grade(verdicts) == Grade::kPass) {
        outcome.precision_met = precision;
        outcome.looks_like_rounding = std::ranges::all_of(std::views::iota(size_t{0}, verdicts.size()), [&](size_t i) {
          return outcome.verdicts[i].grade != Grade::kFail ||
                 looks_like_rounding(outputs[i], expected_[i], outcome.verdicts[i], verdicts[i], precision);
        });
        return;
      }
    }
  }

  void conclude(Outcome& outcome, const Tensors& outputs) {
    std::vector<std::string> findings;
    for (const GuardResult& guard : outcome.guards) {
      if (guard.state == GuardState::kFailed) {
        findings.push_back(concat("guard '", guard.name, "': ", guard.detail));
      }
    }
    const Grade grade = worst_grade(outcome.verdicts);
    if (!findings.empty() || grade == Grade::kFail) {
      outcome.status = Status::kFailed;
    } else if (grade == Grade::kInconclusive) {
      outcome.status = Status::kInconclusive;
    }
    if (grade != Grade::kFail && !request_.rule.tolerance) {
      outcome.precision_met = precision_;
    }
    if (outcome.status == Status::kFailed && is_excused(outcome)) {
      outcome.status = Status::kExcluded;
      outcome.report = "PyTorch's own result misses " + name_of(required_) + " too";
      outcome.precision_met.reset();
      return;
    }

    if (grade != Grade::kPass) {
      findings.push_back(describe(outcome.verdicts));
    }
    if (has_wrong_values(outcome.verdicts) && request_.diagnose && !request_.rule.tolerance) {
      find_looser_precision(outcome, outputs);
      if (!outcome.precision_met) {
        findings.emplace_back("no looser precision would have passed it");
      } else if (outcome.looks_like_rounding) {
        findings.push_back("on these inputs the result would have met " + name_of(*outcome.precision_met));
      }
    }
    outcome.report = join(findings, "\n");
  }

  const PipelineRequest& request_;
  Precision required_;
  /// The precision that the outputs are held to at the moment, and its truth and noise.
  Precision precision_;
  std::vector<Expected> expected_;
  bool has_looked_again_ = false;
  std::optional<Graded> first_failure_;
  std::set<std::string> descriptions_;
};

}  // namespace

Outcome run_pipeline(const PipelineRequest& request) { return Pipeline(request).run(); }

Launcher launch_here(const Trial& trial, Guarding guarding) {
  return [trial, guarding](const Acceptor& acceptable) {
    try {
      if (guarding == Guarding::kGuarded) {
        return run_guarded(trial, acceptable);
      }
      return guarding == Guarding::kBare ? run_bare(trial) : run_unguarded(trial);
    } catch (const std::exception& error) {
      throw LaunchFailed(message_of(error));
    }
  };
}

ExpectedAt second_look_for(const Problem& problem, const Tensors& inputs) {
  if (std::ranges::none_of(problem.outputs, [](const Output& out) { return out.is_gradient || out.is_rounded; })) {
    return nullptr;
  }
  return [&problem, &inputs](Precision precision) {
    return compute_expected(problem, inputs, precision, /*integral=*/false, Effort::kThorough);
  };
}

Launcher already_launched(Tensors outputs) {
  return [outputs = std::move(outputs)](const Acceptor& /*acceptable*/) { return GuardedRun{.outputs = outputs}; };
}

std::string message_of(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch != nullptr ? from_torch->what_without_backtrace() : error.what();
}

}  // namespace assay
