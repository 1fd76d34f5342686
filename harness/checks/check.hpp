// One check: a candidate on one problem, family, precision and device.
#pragma once

#include <filesystem>

#include "assay/harness/checks/pipeline.hpp"
#include "assay/harness/golden/hdf5/limits.hpp"

namespace assay {

/// Plain data, so that another process can run it.
struct Check {
  std::string operator_name;
  std::string case_name;  ///< Empty for ad hoc parameters.
  Params params;
  Layout layout = Layout::kContiguous;
  std::string family = kNormalFamily;
  uint64_t seed = 0;
  Precision precision = Precision::kFp32;
  at::DeviceType device = at::kCPU;
  /// If empty, the reference itself is checked against `golden`.
  std::string candidate;
  /// A golden or a saved failure to take inputs and truth from. If empty, the live reference gives the truth.
  std::filesystem::path golden;
  int64_t byte_limit = kDatasetByteLimit;
  std::optional<Tolerance> tolerance;
  Guarding guarding = Guarding::kGuarded;
  /// Whether a failure is tried against the looser precisions.
  bool diagnose = true;
  /// If set, a failure is saved in this folder.
  std::filesystem::path save_folder;
  /// If set, nothing is launched: the check has already ended its process in this way, and is only saved.
  std::string crash_to_save;

  /// "<op>/<case>", or the operator and its parameters.
  [[nodiscard]] std::string problem_name() const;
  /// "<family>/<precision>/<device>/<candidate>/<live or golden>".
  [[nodiscard]] std::string variant_name() const;
  /// A shell command that runs this check alone.
  [[nodiscard]] std::string rerun_command() const;
};

/// Runs in this process, which a crashing candidate takes down. Runner isolates it. Never throws.
Outcome run_check(const Check& check);

/// The program that rerun commands name. By default the running one.
void set_rerun_program(const std::filesystem::path& program);

/// A shell command that writes the goldens of this check's operator.
std::string golden_write_command(const Check& check);

}  // namespace assay
