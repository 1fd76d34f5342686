#include "assay/harness/checks/check.hpp"

#include <ATen/Context.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <unistd.h>

#include "assay/harness/base/names.hpp"
#include "assay/harness/base/out_of_memory.hpp"
#include "assay/harness/base/progress.hpp"
#include "assay/harness/core/device.hpp"
#include "assay/harness/golden/cases.hpp"
#include "assay/harness/inputs/generate.hpp"
#include "assay/harness/spec/registry.hpp"
#include "assay/harness/verdict/truth.hpp"

namespace assay {
namespace {

/// The most that is kept from one check to the next, and that a saved failure holds whole.
constexpr double kCachedBytes = 64 << 20;
constexpr double kWholeFailureBytes = 1 << 30;

/// The values that a candidate is launched on, and judged by.
struct Evidence {
  Tensors inputs;
  std::vector<Expected> expected;
};

Outcome failed(std::string report) { return {.status = Status::kFailed, .report = std::move(report)}; }

/// It shows no fault of the candidate's, and is no pass either.
Outcome out_of_memory(const std::string& message) {
  return {.status = Status::kUnusable, .report = describe_out_of_memory(message)};
}

Outcome stale(const Check& check, const std::string& why) {
  return failed(concat("the golden ", check.golden.string(), " is stale: ", why, "\n`", golden_write_command(check),
                       "` regenerates it"));
}

void require_room(const Problem& problem, at::DeviceType device) {
  size_t available = 0;
  size_t total = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(sysconf(_SC_PAGE_SIZE));
  if (device == at::kCUDA) {
    check_cuda(cudaMemGetInfo(&available, &total), "querying GPU memory");
  }
  const double needed = 2 * problem.tensor_bytes();
  require(needed <= static_cast<double>(total), "the check needs at least ", needed / 1e9, " GB of memory, and the ",
          name_of(device), " device has ", static_cast<double>(total) / 1e9);
}

/// Consecutive checks often differ in the candidate alone, so the last small evidence is kept.
Evidence live_evidence(const Check& check, const Problem& problem, const Family& family, at::Device device) {
  // Never destroyed: at exit, LibTorch's allocator may go first.
  static auto& cache = *new std::pair<std::string, Evidence>();
  // An explicit tolerance needs no noise, and the exact precision derives none.
  const Precision precision = check.tolerance ? Precision::kExact : check.precision;
  const std::string key = concat(check.operator_name, ' ', check.params.to_string(), ' ', check.family, ' ', check.seed,
                                 ' ', name_of(precision), ' ', device);
  if (cache.first == key) {
    return cache.second;
  }
  report_progress("generating inputs");
  Evidence evidence{.inputs = generate_inputs(problem, family, check.seed, device)};
  evidence.expected = compute_expected(problem, evidence.inputs, precision, family.is_integral());
  if (problem.tensor_bytes() <= kCachedBytes) {
    cache = {key, evidence};
  }
  return evidence;
}

class Checker {
 public:
  explicit Checker(const Check& check)
      : check_(check),
        spec_(find_spec(check.operator_name)),
        problem_(spec_.make_problem(check.params)),
        family_(spec_.family(check.family)),
        truth_device_(check.guarding == Guarding::kBare ? at::kCPU : check.device) {}

  Outcome run() {
    if (std::string reason = spec_.why_excluded(family_, check_.precision, check_.params);
        !reason.empty() && !check_.candidate.empty()) {
      return {.status = Status::kExcluded, .report = std::move(reason)};
    }
    require_room(problem_, check_.device);
    if (check_.golden.empty()) {
      return try_candidate(live_evidence(check_, problem_, family_, truth_device_));
    }

    if (!std::filesystem::exists(check_.golden)) {
      return failed(
          concat("the golden ", check_.golden.string(), " is missing\n`", golden_write_command(check_), "` makes it"));
    }
    const Golden golden = read_golden(check_.golden, check_.byte_limit);
    if (check_.candidate.empty()) {
      const std::string why = why_stale(golden, spec_, check_.params, check_.device);
      return why.empty() ? Outcome{} : stale(check_, why);
    }
    if (const std::string why = why_mismatched(golden, spec_, check_.params); !why.empty()) {
      return stale(check_, why);
    }
    std::optional<Tensors> inputs = golden_inputs(golden, spec_, truth_device_);
    if (!inputs) {
      return stale(check_, "its seed now gives other inputs");
    }
    check_.family = golden.family;
    check_.seed = golden.seed;
    return try_candidate({.inputs = std::move(*inputs), .expected = golden.expected_at(check_.precision)});
  }

 private:
  [[nodiscard]] Outcome try_candidate(const Evidence& evidence) const {
    if (!check_.crash_to_save.empty()) {
      return failed(check_.crash_to_save + save({}, check_.crash_to_save));
    }
    const Candidate& candidate = spec_.candidate(check_.candidate);
    require(candidate.runs_on(check_.device), check_.candidate, " does not run on the ", name_of(check_.device),
            " device");
    const auto expected_at = [&](Precision precision) -> std::vector<Expected> {
      const Family& family = spec_.family(check_.family);
      if (precision == check_.precision) {
        return evidence.expected;
      }
      if (!spec_.why_excluded(family, precision, check_.params).empty()) {
        return {};
      }
      return compute_expected(problem_, evidence.inputs, precision, family.is_integral());
    };
    const Launcher launch = launch_here({.problem = problem_,
                                         .candidate = candidate,
                                         .inputs = evidence.inputs,
                                         .params = spec_.complete(check_.params),
                                         .precision = check_.precision,
                                         .layout = check_.layout,
                                         .device = check_.device},
                                        check_.guarding);
    Tensors outputs;
    Outcome outcome = run_pipeline({
        .expected_at = expected_at,
        .launch =
            [&](const Acceptor& acceptable) {
              GuardedRun run = launch(acceptable);
              outputs = run.outputs;
              return run;
            },
        .rule = {check_.precision, check_.family == kNormalFamily, check_.tolerance, is_extreme(check_.family)},
        .diagnose = check_.diagnose,
        .second_look = check_.tolerance ? nullptr : second_look_for(problem_, evidence.inputs),
    });
    // A launch that threw has no verdicts.
    if (outcome.status == Status::kFailed && outcome.verdicts.empty() && says_out_of_memory(outcome.report)) {
      return out_of_memory(outcome.report);
    }
    if (outcome.status == Status::kFailed) {
      outcome.report += save(outputs, outcome.report);
    }
    return outcome;
  }

  /// Saves the failure if that was asked for, and returns a line about it.
  [[nodiscard]] std::string save(const Tensors& outputs, const std::string& report) const {
    if (check_.save_folder.empty()) {
      return "";
    }
    try {
      // On the CPU if the launch took the GPU down with it.
      const bool gpu_usable = !truth_device_.is_cuda() || !gpu_context_lost();
      const GoldenRequest request{check_.case_name, check_.params, check_.family, check_.seed, kWholeFailureBytes};
      Golden saved = make_golden(spec_, request, gpu_usable ? truth_device_ : at::kCPU);
      for (size_t i = 0; i < std::min(outputs.size(), saved.outputs.size()); ++i) {
        saved.outputs[i].actual = outputs[i];
      }
      saved.failure = {
          {"candidate", check_.candidate},
          {"precision", name_of(check_.precision)},
          {"device", name_of(check_.device)},
          {"layout", name_of(check_.layout)},
          {"report", report},
      };
      const std::string problem = check_.case_name.empty()
                                      ? concat(std::hex, derive_key(0, check_.params.to_string()) >> 32U)
                                      : check_.case_name;
      const std::filesystem::path path =
          check_.save_folder / concat(spec_.name, '-', problem, '-', check_.family, '-', name_of(check_.precision), '-',
                                      name_of(check_.device), '-', check_.candidate, '-', check_.seed, ".h5");
      write_golden(saved, path);
      return "\nsaved for `assay check --replay`: " + path.string();
    } catch (const std::exception& error) {
      return "\nthe failure could not be saved: " + message_of(error);
    }
  }

  Check check_;
  const Spec& spec_;
  Problem problem_;
  const Family& family_;
  at::Device truth_device_;
};

Outcome run_on_gpu(const Check& check) {
  namespace pool = c10::cuda::CUDACachingAllocator;
  constexpr int64_t kKeptBytes = int64_t{1} << 30;
  at::globalContext().lazyInitDevice(at::kCUDA);
  const c10::DeviceIndex index = c10::cuda::current_device();
  const WorkStreamScope scope(at::kCUDA);
  pool::resetPeakStats(index);
  Outcome outcome = Checker(check).run();
  outcome.peak_gpu_bytes = pool::getDeviceStats(index).allocated_bytes[0].peak;
  if (outcome.peak_gpu_bytes > kKeptBytes && !gpu_context_lost()) {
    pool::emptyCache();
  }
  return outcome;
}

}  // namespace

Outcome run_check(const Check& check) {
  try {
    if (check.device != at::kCUDA) {
      return Checker(check).run();
    }
    if (const auto& reason = why_no_gpu()) {
      return gpu_required() ? failed("ASSAY_REQUIRE_GPU is set, but " + *reason)
                            : Outcome{.status = Status::kSkipped, .report = *reason};
    }
    return run_on_gpu(check);
  } catch (const InvalidArgument& error) {
    return {.status = Status::kUnusable, .report = error.what()};
  } catch (const std::exception& error) {
    const std::string message = message_of(error);
    return says_out_of_memory(message) ? out_of_memory(message)
                                       : failed("the check could not be completed: " + message);
  }
}

}  // namespace assay
