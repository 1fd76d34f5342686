// The one way from truth to outcome. gtest, the command line, the benchmarks and Python all take it.
#pragma once

#include "assay/harness/checks/outcome.hpp"
#include "assay/harness/verdict/verdict.hpp"

namespace assay {

/// What the outputs should be at a precision. Empty if that precision cannot judge them.
using ExpectedAt = std::function<std::vector<Expected>(Precision)>;

/// Runs the candidate, in this process or another. The guards ask the acceptor about repeats that differ.
using Launcher = std::function<GuardedRun(const Acceptor&)>;

/// A launcher's way to say that the candidate itself has failed. Other exceptions pass through the pipeline.
class LaunchFailed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct PipelineRequest {
  /// Asked before the launch for the first precision to try, and later for the others that are needed.
  ExpectedAt expected_at;
  Launcher launch;
  /// Holds the precision that is required.
  Rule rule;
  /// If set, the outputs are first held to this precision, and then to each looser one up to the required.
  std::optional<Precision> strictest;
  /// Whether wrong values are also tried against the precisions beyond the required one.
  bool diagnose = true;
  /// Optional. Runs the reference in the problem's own types. Inputs on which it fails as the candidate does are
  /// excluded.
  std::function<Tensors()> reference_outputs;
  /// Where the comparison runs, if not on the truth's device.
  std::optional<at::Device> compare_on;
  /// Optional. A more thorough noise at the required precision, which is asked for before wrong values are called so.
  ExpectedAt second_look;
};

/// Takes the truth and the noise, launches, judges every output that the guards saw, and finds the precision met.
Outcome run_pipeline(const PipelineRequest& request);

enum class Guarding : uint8_t {
  kGuarded,    ///< See run_guarded.
  kUnguarded,  ///< See run_unguarded.
  kBare,       ///< See run_bare. Inputs and truth are made on the CPU.
};

/// Launches in this process. What the trial refers to must outlive the launcher.
Launcher launch_here(const Trial& trial, Guarding guarding = Guarding::kGuarded);

/// The second look at a problem with outputs that can jump, or else nothing. Both must outlive the function.
ExpectedAt second_look_for(const Problem& problem, const Tensors& inputs);

/// For outputs that exist already, such as those of a timed call.
Launcher already_launched(Tensors outputs);

/// Without the stack trace that LibTorch's messages end in.
std::string message_of(const std::exception& error);

}  // namespace assay
