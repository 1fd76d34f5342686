// The commands, with their options as they were typed. Each returns its exit code, or throws InvalidArgument.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "assay/harness/golden/hdf5/limits.hpp"

namespace assay::cli {

inline constexpr int kPassed = 0;
inline constexpr int kFailed = 1;
inline constexpr int kBadInput = 2;

/// One struct for all commands, since most options mean the same in several. An empty text was not given.
struct Options {
  std::vector<std::string> words;  ///< Filters and parameters.
  std::vector<std::string> families;
  std::vector<std::string> precisions;
  std::vector<std::string> devices;
  std::vector<std::string> candidates;
  std::vector<std::string> benchmark_flags;
  std::vector<std::string> ignored;  ///< Patterns of datasets.
  std::string size;
  std::string layout;
  std::string golden_folder;
  std::string save_folder;
  std::string file;  ///< To replay, show or export to.
  std::string actual;
  std::string expected;
  uint64_t seed = 0;
  int64_t fuzz = 0;
  int64_t byte_limit = kDatasetByteLimit;
  double timeout = 0;
  std::optional<double> atol;
  std::optional<double> rtol;
  bool against_golden = false;
  bool no_guards = false;
  bool bare = false;
  bool in_process = false;
  bool verbose = false;
  bool names_only = false;
  bool force = false;
  bool files_only = false;
};

int list(const Options& options);
int check(const Options& options);
int bench(const Options& options);
int compare(const Options& options);
int golden_write(const Options& options);
int golden_verify(const Options& options);
int golden_show(const Options& options);
int golden_export(const Options& options);

}  // namespace assay::cli
