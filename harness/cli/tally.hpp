// What `assay check` prints as outcomes arrive, and at the end.
#pragma once

#include <map>
#include <set>

#include "assay/harness/checks/check.hpp"

namespace assay::cli {

class Tally {
 public:
  explicit Tally(bool verbose) : verbose_(verbose) {}

  /// Prints a failure at once. Other outcomes are printed only if verbose.
  void add(const Check& check, const Outcome& outcome);

  /// Prints one line on the checks added since the last such line.
  void close_group(const std::string& name);

  /// Prints the reasons for what did not run and the totals, and returns the exit code.
  [[nodiscard]] int finish() const;

 private:
  struct Group {
    std::map<Status, int> counts;
    std::set<std::string> paths;
    double ratio = 0;
  };

  bool verbose_;
  Group group_;
  std::map<Status, int> totals_;
  /// What was skipped or excluded and why, with how often.
  std::map<std::string, int> notes_;
};

}  // namespace assay::cli
