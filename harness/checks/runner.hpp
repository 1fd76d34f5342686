// Runs checks in a worker process, so that a crash or a hang fails one check and no more.
#pragma once

#include <chrono>
#include <memory>

#include "assay/harness/checks/check.hpp"

namespace assay {

struct RunnerOptions {
  /// The longest that one step of a check, such as one launch, may take.
  std::chrono::duration<double> timeout = std::chrono::seconds(120);
  /// No worker and no time limit, for debuggers and sanitizers.
  bool in_process = false;

  /// The defaults, as ASSAY_TIMEOUT and ASSAY_IN_PROCESS change them.
  static RunnerOptions from_environment();
};

/// The worker is a fresh start of the running program, never a fork, whose `main` must begin with serve_if_worker().
/// It is started for the first check, and again after any that ends it.
class Runner {
 public:
  explicit Runner(RunnerOptions options = RunnerOptions::from_environment());
  ~Runner();
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  Outcome run(const Check& check);

 private:
  class Worker;

  RunnerOptions options_;
  std::unique_ptr<Worker> worker_;
};

/// In a worker, runs checks until its Runner goes, and ends the process. Elsewhere, returns at once.
void serve_if_worker();

}  // namespace assay
