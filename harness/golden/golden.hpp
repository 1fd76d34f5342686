// A golden: one case's inputs, truth and noise. docs/goldens.md describes the file.
#pragma once

#include <filesystem>
#include <map>

#include "assay/harness/golden/hdf5/limits.hpp"
#include "assay/harness/golden/raw/golden_format.hpp"
#include "assay/harness/spec/params.hpp"
#include "assay/harness/verdict/verdict.hpp"

namespace assay {

struct GoldenInput {
  std::string name;
  Shape shape;
  at::ScalarType dtype = at::kFloat;
  uint64_t checksum = 0;
  /// Undefined if the input is stored by seed.
  at::Tensor values;
};

struct GoldenOutput {
  /// Without its noise.
  Expected expected;
  /// For each precision of the golden. Undefined where the output must be equal.
  std::map<Precision, at::Tensor> noise;
  /// In a saved failure, what the candidate gave.
  at::Tensor actual;
  /// For the precisions at which the output has them.
  std::map<Precision, at::Tensor> slack;
  std::map<Precision, Traits> traits;

  /// Takes what depends on the precision.
  void set(Precision precision, const Expected& at_precision);
};

struct Golden {
  std::string operator_name;
  std::string case_name;  ///< Empty for ad hoc parameters.
  Params params;
  std::string family;
  uint64_t seed = 0;
  std::vector<Precision> precisions;
  std::vector<GoldenInput> inputs;
  std::vector<GoldenOutput> outputs;
  /// In a saved failure: candidate, precision, device, layout and the report.
  std::map<std::string, std::string> failure;
  /// For people. No checksum covers it, and it never makes a golden stale.
  std::map<std::string, std::string> provenance;

  /// Throws InvalidArgument if the golden holds no noise for the precision.
  [[nodiscard]] std::vector<Expected> expected_at(Precision precision) const;

  /// The lowest that can hold it.
  [[nodiscard]] int format_version() const;

  /// The rule that goes with this golden's family.
  [[nodiscard]] Rule rule_at(Precision precision) const;
};

class Hdf5Reader;

/// Reads all of a golden and verifies its checksums. Throws InvalidArgument with one line that names the cause.
Golden read_golden(const Hdf5Reader& file);
Golden read_golden(const std::filesystem::path& path, int64_t byte_limit = kDatasetByteLimit);

/// Atomic: see write_atomically.
void write_golden(const Golden& golden, const std::filesystem::path& path);

}  // namespace assay
