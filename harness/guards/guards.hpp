// Guards: checks on how a candidate behaves, beside the verdict on its values. See docs/guards.md.
#pragma once

#include "assay/harness/guards/rig.hpp"

namespace assay {

/// In the order of GuardedRun::guards.
enum class Guard : uint8_t { kPoison, kStrayWrites, kStrayReads, kInputs, kRepeats, kFreshValues, kStream, kGraph };

std::string name_of(Guard guard);

enum class GuardState : uint8_t { kPassed, kFailed, kNotApplicable };

struct GuardResult {
  std::string name;
  GuardState state = GuardState::kPassed;
  std::string detail;  ///< What went wrong, or why the guard cannot apply.
};

struct GuardedRun {
  Tensors outputs;  ///< Of the first launch on the real inputs.
  Route route;
  std::vector<GuardResult> guards;
};

/// Whether outputs lie within the tolerance.
using Acceptor = std::function<bool(const Tensors&)>;

/// Launches the candidate several times, under every guard.
GuardedRun run_guarded(const Trial& trial, const Acceptor& acceptable);

/// Launches it once, among zeros, as a check without guards would.
GuardedRun run_unguarded(const Trial& trial);

/// Launches it once, on uninitialized allocations of the exact size, for compute-sanitizer. Outputs are on the CPU.
GuardedRun run_bare(const Trial& trial);

}  // namespace assay
