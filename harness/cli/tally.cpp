#include "assay/harness/cli/tally.hpp"

#include <iomanip>
#include <iostream>

#include "assay/harness/base/names.hpp"
#include "assay/harness/base/progress.hpp"
#include "assay/harness/cli/options.hpp"
#include "assay/harness/core/device.hpp"

namespace assay::cli {
namespace {

std::string counts_of(const std::map<Status, int>& counts) {
  return join(counts, ", ",
              [](const auto& entry) { return concat(entry.second, ' ', kStatusNames.name(entry.first)); });
}

std::string ratio_of(double ratio) { return concat("error/noise ", std::setprecision(3), ratio, " of ", kMargin); }

std::string details_of(const Outcome& outcome) {
  std::vector<std::string> details;
  if (!outcome.path.empty()) {
    details.push_back("path " + outcome.path);
  }
  if (outcome.ratio > 0) {
    details.push_back(concat(ratio_of(outcome.ratio), ", rms ", std::setprecision(3), outcome.rms_ratio));
  }
  if (outcome.peak_gpu_bytes > (1 << 30)) {
    details.push_back(
        concat(std::setprecision(3), static_cast<double>(outcome.peak_gpu_bytes) / 1e9, " GB at the peak"));
  }
  return details.empty() ? "" : " (" + join(details, "; ") + ")";
}

}  // namespace

void Tally::add(const Check& check, const Outcome& outcome) {
  ++totals_[outcome.status];
  ++group_.counts[outcome.status];
  group_.ratio = std::max(group_.ratio, outcome.ratio);
  if (!outcome.path.empty()) {
    group_.paths.insert(name_of(check.device) + ":" + outcome.path);
  }
  if (outcome.status == Status::kSkipped) {
    ++notes_["CUDA checks skipped: " + outcome.report];
  } else if (outcome.status == Status::kExcluded) {
    ++notes_[concat("checks of ", check.operator_name, " on '", check.family, "' at ", name_of(check.precision),
                    " excluded: ", outcome.report)];
  }
  std::vector<std::string> held;
  for (const GuardResult& guard : outcome.guards) {
    if (guard.state == GuardState::kPassed) {
      held.push_back(guard.name);
    } else if (guard.state == GuardState::kNotApplicable && check.guarding == Guarding::kGuarded) {
      ++notes_[concat("checks without the guard '", guard.name, "', which cannot apply: ", guard.detail)];
    }
  }

  const bool is_trouble = outcome.status == Status::kFailed || outcome.status == Status::kInconclusive ||
                          outcome.status == Status::kUnusable;
  if (!is_trouble && !verbose_) {
    return;
  }
  clear_progress();
  std::string status = kStatusNames.name(outcome.status);
  if (is_trouble) {
    std::ranges::transform(status, status.begin(), [](unsigned char letter) { return std::toupper(letter); });
  }
  std::cout << status << ' ' << check.problem_name() << ' ' << check.variant_name() << details_of(outcome) << '\n'
            << indented(outcome.report);
  if (verbose_ && !held.empty()) {
    std::cout << indented("guards held: " + join(held, ", "));
  }
  if (is_trouble) {
    std::cout << indented("rerun: " + check.rerun_command());
  }
  std::cout.flush();
}

void Tally::close_group(const std::string& name) {
  const Group group = std::exchange(group_, {});
  clear_progress();
  std::cout << std::left << std::setw(44) << name + " " << counts_of(group.counts)
            << (group.paths.empty() ? "" : "  [" + join(group.paths, " ") + "]")
            << (group.ratio > 0 ? "  " + ratio_of(group.ratio) : "") << '\n'
            << std::flush;
}

int Tally::finish() const {
  std::cout << '\n';
  for (const auto& [note, count] : notes_) {
    std::cout << count << ' ' << note << '\n';
  }
  std::map<Status, int> totals = totals_;
  totals.insert({{Status::kPassed, 0}, {Status::kFailed, 0}});
  std::cout << counts_of(totals) << '\n';
  if (totals_.contains(Status::kUnusable)) {
    return kBadInput;
  }
  return totals_.contains(Status::kFailed) || totals_.contains(Status::kInconclusive) ? kFailed : kPassed;
}

}  // namespace assay::cli
