// Verdicts on tensors in files, which are read in pieces of bounded size.
#pragma once

#include "assay/harness/golden/hdf5_reader.hpp"
#include "assay/harness/verdict/verdict.hpp"

namespace assay::cli {

struct Comparison {
  Grade grade = Grade::kPass;
  /// A few lines for a person.
  std::string text;
};

/// Each element must lie within the tolerance, or without one be equal. Only values count, whatever the two types.
Comparison compare_elements(const std::string& name, const StoredTensor& actual, const StoredTensor& expected,
                            std::optional<Tolerance> tolerance);

/// The verdict on an output of a golden. Of `actual`, only the elements that the golden holds are kept in memory.
Comparison compare_output(const StoredTensor& actual, const Expected& expected, const Rule& rule);

}  // namespace assay::cli
