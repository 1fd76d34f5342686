#include "assay/harness/bench/benchmarks.hpp"

#include <benchmark/benchmark.h>
#include <c10/util/ScopeExit.h>

#include <fstream>
#include <iomanip>
#include <iostream>
#include <list>
#include <random>

#include "assay/harness/base/atomic_write.hpp"
#include "assay/harness/base/names.hpp"
#include "assay/harness/base/progress.hpp"
#include "assay/harness/base/table.hpp"
#include "assay/harness/bench/ceilings.hpp"
#include "assay/harness/bench/contest.hpp"
#include "assay/harness/bench/estimates.hpp"
#include "assay/harness/core/device.hpp"
#include "assay/harness/core/provenance.hpp"

namespace assay {
namespace {

std::string case_name(const SelectedCase& selected) {
  return selected.spec->name + "/" + (selected.item.name.empty() ? "ad_hoc" : selected.item.name);
}

/// The benchmarks of one case and precision. They are timed together, and each reports its share. Repetition n of
/// every one of them reads contest n.
struct Group {
  SelectedCase selected;
  Precision precision;
  std::vector<std::vector<Timing>> contests;
  std::map<std::string, size_t> repetitions;

  [[nodiscard]] std::string name() const { return concat(case_name(selected), '/', name_of(precision)); }
};

/// Why the time of `timing` earns nothing, or an empty string. A baseline keeps its time even outside the tolerance.
std::string why_void(const Timing& timing) {
  if (!timing.error.empty()) {
    return "cannot run: " + timing.error;
  }
  if (timing.is_baseline || worst_grade(timing.verdicts) == Grade::kPass) {
    return "";
  }
  return (worst_grade(timing.verdicts) == Grade::kFail ? "wrong result: " : "inconclusive: ") +
         describe(timing.verdicts);
}

std::string label_of(const Timing& timing) {
  return timing.path + (worst_grade(timing.verdicts) == Grade::kFail ? " (outside the tolerance)" : "");
}

benchmark::UserCounters counters_of(const Timing& timing, const std::vector<Timing>& contest, const Problem& problem) {
  const double seconds = median(timing.seconds);
  const Verdict worst = std::ranges::max(timing.verdicts, {}, &Verdict::ratio);
  benchmark::UserCounters counters{
      {"q1_ms", quantile(timing.seconds, 0.25) * 1e3},
      {"q3_ms", quantile(timing.seconds, 0.75) * 1e3},
      {"gb_per_s", (problem.bytes > 0 ? problem.bytes : problem.tensor_bytes()) / seconds * 1e-9},
      {"tflop_per_s", problem.flops / seconds * 1e-12},
      {"workspace_bytes", static_cast<double>(timing.workspace_bytes)},
      {"error", worst.largest_error},
      {"error_allowed", std::min(worst.largest_allowed, std::numeric_limits<double>::max())},
  };
  if (timing.peak_bytes > 0) {
    counters["peak_bytes"] = static_cast<double>(timing.peak_bytes);
  }
  if (timing.conditions) {
    counters["throttled"] = timing.conditions->throttled_share;
    counters["other_processes"] = timing.conditions->other_processes;
  }
  const auto add_speedup = [&](const std::string& name, const Timing& baseline) {
    const Estimate speedup = estimate_speedup(baseline.seconds, timing.seconds);
    counters.insert({{name, speedup.value}, {name + "_low", speedup.low}, {name + "_high", speedup.high}});
  };
  const Timing* best = nullptr;
  for (const Timing& other : contest) {
    if (other.is_baseline && other.error.empty()) {
      if (other.implementation == kEager) {
        add_speedup("speedup", other);
      }
      best = best == nullptr || median(other.seconds) < median(best->seconds) ? &other : best;
    }
  }
  if (best != nullptr) {
    add_speedup("speedup_best", *best);
  }
  return counters;
}

std::string fixed(double value, int digits) { return concat(std::fixed, std::setprecision(digits), value); }

class Session {
 public:
  Session(at::DeviceType device, Sampling sampling) : device_(device), sampling_(sampling) {}

  void add(const SelectedCase& selected, Precision precision) {
    Group& group = groups_.emplace_back(Group{.selected = selected, .precision = precision});
    for (const std::string& implementation : implementations_of(*selected.spec, device_)) {
      const std::string name = group.name() + "/" + implementation;
      const auto body = [this, &group, implementation](benchmark::State& state) {
        report(state, group, implementation);
      };
      // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library's registry owns it
      benchmark::RegisterBenchmark(name.c_str(), body)->UseManualTime()->Unit(benchmark::kMillisecond);
    }
  }

  void print_table(std::ostream& out) const {
    if (table_.empty()) {
      return;
    }
    out << '\n'
        << (device_ == at::kCUDA ? provenance(device_).at("card") + ": medians with a cold L2"
                                 : "CPU run: the direct paths on small cases. These times say nothing about a GPU")
        << '\n'
        << table_;
  }

  [[nodiscard]] bool any_failed() const { return any_failed_; }

 private:
  void report(benchmark::State& state, Group& group, const std::string& implementation) {
    const std::string name = group.name() + "/" + implementation;
    std::string failure;
    try {
      const size_t repetition = group.repetitions[implementation]++;
      if (repetition >= group.contests.size()) {
        begin_progress(group.name());
        const auto clear = c10::make_scope_exit(clear_progress);
        group.contests.push_back(
            run_contest(*group.selected.spec, group.selected.item, group.precision, device_, sampling_));
      }
      const std::vector<Timing>& contest = group.contests.at(repetition);
      const Timing& timing = *std::ranges::find(contest, implementation, &Timing::implementation);
      failure = why_void(timing);
      if (failure.empty()) {
        // One batch of all the rounds, whose mean Google Benchmark then finds to be their median.
        const auto rounds = std::ssize(timing.seconds);
        while (state.KeepRunningBatch(rounds)) {
          state.SetIterationTime(median(timing.seconds) * static_cast<double>(rounds));
        }
        state.counters = counters_of(timing, contest, group.selected.spec->make_problem(group.selected.item.params));
        state.SetLabel(label_of(timing));
        add_row(name, timing, state.counters);
        return;
      }
    } catch (const std::exception& error) {
      failure = error.what();
    }
    any_failed_ = true;
    table_.add({name, "", "", "", "", "", "", failure.substr(0, failure.find('\n'))});
    state.SkipWithError(failure.c_str());
  }

  void add_row(const std::string& name, const Timing& timing, const benchmark::UserCounters& counters) {
    const auto speedup = [&](const std::string& counter) {
      return counters.contains(counter) ? fixed(counters.at(counter), 2) + "x" : "";
    };
    const bool has_interval = counters.contains("speedup") && timing.implementation != kEager;
    table_.add({
        name,
        fixed(median(timing.seconds) * 1e3, 4),
        speedup("speedup"),
        has_interval ? fixed(counters.at("speedup_low"), 2) + "-" + fixed(counters.at("speedup_high"), 2) : "",
        speedup("speedup_best"),
        fixed(counters.at("gb_per_s"), 1),
        fixed(counters.at("tflop_per_s"), 3),
        label_of(timing),
    });
  }

  at::DeviceType device_;
  Sampling sampling_;
  std::list<Group> groups_;
  Table table_{{"benchmark", ">time ms", ">vs eager", ">95% interval", ">vs best", ">GB/s", ">TFLOP/s", "path"}};
  bool any_failed_ = false;
};

/// Removes every `--name=value` from `flags`, and returns the last value.
std::optional<std::string> take_flag(std::vector<std::string>& flags, const std::string& name) {
  std::optional<std::string> value;
  std::erase_if(flags, [&](const std::string& flag) {
    const bool matches = flag.starts_with(name + "=");
    if (matches) {
      value = flag.substr(name.size() + 1);
    }
    return matches;
  });
  return value;
}

/// Reads --benchmark_min_time, in seconds or as a count of rounds ("50x").
Sampling sampling_from(const std::optional<std::string>& min_time) {
  Sampling sampling;
  if (min_time) {
    char* end = nullptr;
    const double value = std::strtod(min_time->c_str(), &end);
    const std::string_view unit = end;
    require(end != min_time->c_str() && value >= 0 && value <= 1e6 &&
                (unit.empty() || unit == "s" || (unit == "x" && value >= 1)),
            "--benchmark_min_time must be seconds, as 0.5s, or a count of rounds, as 50x, but is '", *min_time, "'");
    if (unit == "x") {
      sampling.least_rounds = sampling.most_rounds = static_cast<int>(value);
    } else {
      sampling.least_seconds = value;
      sampling.most_rounds = std::max(sampling.most_rounds, static_cast<int>(std::min(value * 2000, 1e5)));
    }
  }
  return sampling;
}

void initialize_library(std::vector<std::string> flags) {
  // A contest decides how long it samples, so the library must be content with the first batch.
  flags.emplace_back(ASSAY_BENCHMARK_WANTS_UNIT ? "--benchmark_min_time=0.000000001s"
                                                : "--benchmark_min_time=0.000000001");
  static std::string program = "assay";  // The library keeps the pointer.
  std::vector<char*> arguments{program.data()};
  for (std::string& flag : flags) {
    arguments.push_back(flag.data());
  }
  auto count = static_cast<int>(arguments.size());
  // The library exits with 0 after printing its usage for a bad value.
  benchmark::Initialize(&count, arguments.data(), [] {
    std::cerr << "assay: a --benchmark_* flag has a value that Google Benchmark does not accept\n";
    std::_Exit(2);
  });
  require(count == 1, "unknown option '", count > 1 ? arguments[1] : "", "'");
}

std::string processor_name() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    if (line.starts_with("model name") && line.find(": ") != std::string::npos) {
      return line.substr(line.find(": ") + 2);
    }
  }
  return "unknown";
}

void add_context(at::DeviceType device, const std::vector<SelectedCase>& cases) {
  benchmark::AddCustomContext("processor", processor_name());
  for (const SelectedCase& selected : cases) {
    benchmark::AddCustomContext("case:" + case_name(selected), selected.item.params.to_string());
    if (const Problem problem = selected.spec->make_problem(selected.item.params); !problem.inputs.empty()) {
      benchmark::AddCustomContext("input_shape:" + case_name(selected), join(problem.inputs.front().shape, ","));
    }
  }
  for (const auto& [name, hash] : operator_source_hashes()) {
    if (std::ranges::count(cases, name, [](const SelectedCase& selected) { return selected.spec->name; }) > 0) {
      benchmark::AddCustomContext("sources:" + name, hash);
    }
  }
  for (const auto& [name, value] : provenance(device)) {
    benchmark::AddCustomContext(name, value);
  }
  benchmark::AddCustomContext("kernels_hash", build_info().kernels_hash);
  benchmark::AddCustomContext("assay_results_version", std::to_string(kResultsFormatVersion));
}

}  // namespace

int run_benchmarks(const std::vector<SelectedCase>& cases, const BenchmarkOptions& options) {
  std::vector<std::string> flags = options.flags;
  Session session(options.device, sampling_from(take_flag(flags, "--benchmark_min_time")));

  // The library empties its output file at the start. An interrupted run must not cost the results that are there.
  const std::optional<std::string> results = take_flag(flags, "--benchmark_out");
  const std::filesystem::path draft =
      std::filesystem::temp_directory_path() / concat("assay-results-", std::random_device()());
  const auto remove_draft = c10::make_scope_exit([&draft] {
    std::error_code ignored;
    std::filesystem::remove(draft, ignored);
  });
  if (results) {
    require_writable(*results);
    flags.push_back("--benchmark_out=" + draft.string());
  }
  const bool console = std::ranges::none_of(flags, [](const std::string& flag) {
    return flag.starts_with("--benchmark_format=") && flag != "--benchmark_format=console";
  });
  initialize_library(flags);
  add_context(options.device, results || !console ? cases : std::vector<SelectedCase>());
  if (results || !console) {
    for (const auto& [name, value] : measure_ceilings(options.device)) {
      benchmark::AddCustomContext("ceiling_" + name, concat(value));
    }
  }

  for (const SelectedCase& selected : cases) {
    for (const Precision precision : selected.spec->precisions) {
      if (options.precisions.empty() || std::ranges::find(options.precisions, precision) != options.precisions.end()) {
        session.add(selected, precision);
      }
    }
  }
  const size_t selected = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  require(selected > 0, "no benchmark matches");
  session.print_table(console ? std::cout : std::cerr);
  if (results) {
    std::ifstream file(draft, std::ios::binary);
    if (const std::vector<char> contents(std::istreambuf_iterator<char>(file), {}); !contents.empty()) {
      write_atomically(*results, std::as_bytes(std::span(contents)));
    }
  }
  return session.any_failed() ? 1 : 0;
}

}  // namespace assay
