#include "assay/harness/guards/guards.hpp"

#include <c10/util/ScopeExit.h>

#include <optional>
#include <thread>

#include "assay/harness/base/names.hpp"
#include "assay/harness/base/progress.hpp"
#include "assay/harness/core/device.hpp"
#include "assay/harness/core/stream_hold.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

using enum Guard;

constexpr auto kGuards = names_of<Guard>("guard", {{kPoison, "poison"},
                                                   {kStrayWrites, "stray writes"},
                                                   {kStrayReads, "stray reads"},
                                                   {kInputs, "inputs unchanged"},
                                                   {kRepeats, "repeats"},
                                                   {kFreshValues, "fresh values"},
                                                   {kStream, "stream"},
                                                   {kGraph, "graph"}});

std::vector<GuardResult> all_guards(GuardState state, const std::string& detail) {
  std::vector<GuardResult> guards;
  guards.reserve(kGuards.entries.size());
  for (const auto& [guard, name] : kGuards.entries) {
    guards.push_back({.name = std::string(name), .state = state, .detail = detail});
  }
  return guards;
}

/// Elements that hold the poison after both of two launches with different poisons.
int64_t count_unwritten(const Tensors& after_nan, const Tensors& after_huge) {
  int64_t count = 0;
  for (size_t i = 0; i < std::min(after_nan.size(), after_huge.size()); ++i) {
    if (after_nan[i].defined() && after_huge[i].defined() && after_nan[i].sizes() == after_huge[i].sizes()) {
      count += (holds_fill(after_nan[i], Fill::kNan) & holds_fill(after_huge[i], Fill::kHuge))
                   .count_nonzero()
                   .item<int64_t>();
    }
  }
  return count;
}

/// These stand in for a copy of what may be gigabytes.
std::vector<uint64_t> checksums(const Tensors& tensors) {
  std::vector<uint64_t> sums;
  for (const at::Tensor& tensor : tensors) {
    sums.push_back(tensor.defined() ? checksum(tensor) : 0);
  }
  return sums;
}

class Examination {
 public:
  Examination(const Trial& trial, const Acceptor& acceptable) : trial_(trial), acceptable_(acceptable), rig_(trial) {}

  GuardedRun run() && {
    // Other values go first, so that whatever the candidate remembers of these addresses is wrong.
    rig_.reset(Fill::kNan, Fill::kNan);
    rig_.load_decoys();
    const std::vector<uint64_t> from_decoys = checksums(launch("running the candidate"));
    first_ = launch_among(Fill::kNan, Fill::kNan);

    check_repeats();
    check_poison_and_reads();
    if (passed(kPoison) && passed(kStrayReads) && checksums(first_) == from_decoys && !first_is_acceptable() &&
        is_right_at_other_addresses()) {
      fail(kFreshValues, "new input values at the same addresses gave the old result");
    }
    if (const char* reason = why_no_stream_guard()) {
      exempt(kStream, reason);
      exempt(kGraph, reason);
    } else {
      check_stream();
      trial_.capturable ? check_graph() : exempt(kGraph, "the candidate need not be capturable");
    }
    return {.outputs = std::move(first_), .route = rig_.route(), .guards = std::move(guards_)};
  }

 private:
  [[nodiscard]] bool passed(Guard guard) const {
    return guards_[static_cast<size_t>(guard)].state != GuardState::kFailed;
  }

  [[nodiscard]] const char* why_no_stream_guard() const {
    if (!trial_.device.is_cuda()) {
      return "on the CPU";
    }
    if (trial_.on_default_stream) {
      return "on the default stream";
    }
    if (trial_.candidate.synchronizes) {
      return "the candidate declares that it synchronizes";
    }
    return passed(kRepeats) ? nullptr : "the results vary by themselves";
  }

  void fail(Guard guard, std::string detail) { mark(guard, GuardState::kFailed, std::move(detail)); }

  void exempt(Guard guard, std::string reason) { mark(guard, GuardState::kNotApplicable, std::move(reason)); }

  void mark(Guard guard, GuardState state, std::string detail) {
    if (passed(guard)) {
      guards_[static_cast<size_t>(guard)] = {name_of(guard), state, std::move(detail)};
    }
  }

  /// Asked once, since a verdict on a large output can take longer than a launch.
  bool first_is_acceptable() {
    if (!first_is_acceptable_) {
      first_is_acceptable_ = acceptable_(first_);
    }
    return *first_is_acceptable_;
  }

  /// With atomics, a first result that is wrong already fails by its verdict, and says nothing about any guard.
  [[nodiscard]] bool agrees(const Tensors& outputs) {
    return same_bits(outputs, first_) ||
           (trial_.candidate.uses_atomics && acceptable_(outputs) == first_is_acceptable());
  }

  /// The device is idle before and after, so that work on a wrong stream shows in the stream guard alone.
  Tensors launch(const std::string& step) {
    report_progress(step);
    synchronize(trial_.device);
    const Tensors outputs = rig_.launch();
    synchronize(trial_.device);
    return copy_to(outputs, trial_.device);
  }

  Tensors launch_among(Fill around, Fill poison) {
    rig_.reset(around, poison);
    rig_.load_inputs();
    Tensors outputs = launch("running the candidate");
    if (const std::string write = rig_.stray_write(); !write.empty()) {
      fail(kStrayWrites, write);
    }
    if (const std::string input = rig_.changed_input(); !input.empty()) {
      fail(kInputs, input + " was changed");
    }
    return outputs;
  }

  /// Tells a result that is kept by address from one that is wrong and ignores its inputs.
  bool is_right_at_other_addresses() {
    Rig elsewhere(trial_);
    elsewhere.reset(Fill::kNan, Fill::kNan);
    elsewhere.load_inputs();
    synchronize(trial_.device);
    const Tensors outputs = elsewhere.launch();
    synchronize(trial_.device);
    return acceptable_(outputs);
  }

  void check_repeats() {
    if (!agrees(launch_among(Fill::kNan, Fill::kNan))) {
      fail(kRepeats,
           trial_.candidate.uses_atomics
               ? "of two runs on the same inputs, only one is within the tolerance"
               : "two runs on the same inputs differ: a race, or atomics that the candidate does not declare");
    }
  }

  /// A maximum drops NaN and a minimum drops large values too, hence three fills.
  void check_poison_and_reads() {
    for (const Fill fill : {Fill::kHuge, Fill::kHugeNegative}) {
      const Tensors outputs = launch_among(fill, fill);
      if (same_bits(outputs, first_)) {
        continue;
      }
      if (const int64_t unwritten = count_unwritten(first_, outputs); unwritten > 0) {
        fail(kPoison, concat(unwritten, " output elements were never written"));
        return;
      }
      if (agrees(outputs)) {
        continue;
      }
      check_repeats();
      if (!passed(kRepeats)) {
        exempt(kStrayReads, "the results vary by themselves");
      } else if (agrees(launch_among(fill, Fill::kNan))) {
        fail(kPoison, "the result depends on what the outputs or the workspace held before");
      } else {
        fail(kStrayReads, "the result depends on memory outside the tensors");
      }
      return;
    }
  }

  /// The real inputs arrive, and the outputs are read, in stream order only. Work elsewhere is early or late for them.
  void check_stream() {
    using std::chrono_literals::operator""ms;
    using std::chrono_literals::operator""us;
    report_progress("running the candidate on a held stream");
    rig_.reset(Fill::kNan, Fill::kNan);
    rig_.load_decoys();
    synchronize(trial_.device);
    StreamHold hold(queue_of(trial_.device).stream, 100ms);
    rig_.load_inputs();
    const Tensors outputs = copy_to(rig_.launch(), trial_.device);
    check_cuda(cudaStreamSynchronize(cudaStreamLegacy), "waiting for the default stream");
    std::this_thread::sleep_for(100us);
    hold.release();
    synchronize(trial_.device);
    if (!agrees(outputs)) {
      fail(kStream, "work ran outside the stream given, or was not ordered with it");
    } else if (hold.timed_out()) {
      exempt(kStream, "the launch blocked, so the stream could not be held");
    }
  }

  void check_graph() {
    report_progress("capturing the candidate in a graph");
    cudaStream_t stream = queue_of(trial_.device).stream;
    rig_.load_decoys();
    synchronize(trial_.device);

    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    const auto destroy = c10::make_scope_exit([&] {
      if (replay != nullptr) {
        cudaGraphExecDestroy(replay);
      }
      if (graph != nullptr) {
        cudaGraphDestroy(graph);
      }
    });
    Tensors outputs;
    std::string error;
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "starting a graph capture");
    try {
      outputs = rig_.launch();
    } catch (const std::exception& exception) {
      error = exception.what();
    }
    if (const cudaError_t status = cudaStreamEndCapture(stream, &graph); status != cudaSuccess || !error.empty()) {
      cudaGetLastError();
      fail(kGraph, "it cannot be captured: " +
                       (error.empty() ? cudaGetErrorString(status) : error.substr(0, error.find('\n'))));
      return;
    }
    check_cuda(cudaGraphInstantiate(&replay, graph), "instantiating the graph");

    // Nothing is allocated from here to the replay: the graph uses memory that LibTorch's pool believes to be free.
    synchronize(trial_.device);
    rig_.poison(Fill::kNan);
    rig_.load_inputs();
    check_cuda(cudaGraphLaunch(replay, stream), "replaying the graph");
    synchronize(trial_.device);
    if (!agrees(outputs)) {
      fail(kGraph, "the replay of a captured graph differs from a plain launch");
    }
  }

  const Trial& trial_;
  const Acceptor& acceptable_;
  Rig rig_;
  Tensors first_;
  std::optional<bool> first_is_acceptable_;
  std::vector<GuardResult> guards_ = all_guards(GuardState::kPassed, "");
};

WorkStreamScope stream_for(const Trial& trial) {
  return WorkStreamScope(trial.on_default_stream ? at::kCPU : trial.device);
}

GuardedRun run_once(const Trial& trial, bool bare) {
  const WorkStreamScope scope = stream_for(trial);
  Rig rig(trial, /*red_zones=*/!bare);
  if (!bare) {
    rig.reset(Fill::kZero, Fill::kZero);
  }
  rig.load_inputs();
  report_progress("running the candidate");
  synchronize(trial.device);
  const Tensors outputs = rig.launch();
  synchronize(trial.device);
  GuardedRun run{
      .outputs = copy_to(outputs, bare ? at::kCPU : trial.device),
      .route = rig.route(),
      .guards = all_guards(GuardState::kNotApplicable, "guards are off"),
  };
  synchronize(trial.device);
  return run;
}

}  // namespace

std::string name_of(Guard guard) { return kGuards.name(guard); }

GuardedRun run_guarded(const Trial& trial, const Acceptor& acceptable) {
  const WorkStreamScope scope = stream_for(trial);
  GuardedRun run = Examination(trial, acceptable).run();
  synchronize(trial.device);
  return run;
}

GuardedRun run_unguarded(const Trial& trial) { return run_once(trial, /*bare=*/false); }

GuardedRun run_bare(const Trial& trial) { return run_once(trial, /*bare=*/true); }

}  // namespace assay
