// The runs of a reference that tell what its outputs may be, on one piece of the batch.
#pragma once

#include "assay/harness/spec/problem.hpp"
#include "assay/harness/verdict/shake.hpp"
#include "assay/harness/verdict/truth.hpp"

namespace assay::detail {

struct Runs {
  const Problem& problem;
  Tensors inputs;
  Precision precision;
  Effort effort;
  /// Differs from piece to piece.
  uint64_t key;
};

/// Copies, so that a reference may work in place.
Tensors widened(const Tensors& inputs, at::ScalarType dtype);

struct ShakenResults {
  Tensors outputs;
  /// The coarsest format that each has passed through.
  std::vector<Precision> formats;
};

ShakenResults shaken_run(const Runs& runs, int number, Shaking shaking = {});

/// For one output: the sum of its truth's squares, and that of error times truth in each shaken run.
struct BiasSums {
  double truth_squares = 0;
  std::vector<double> products;
};

/// Given the truth, sets the noise, `may_be_nonfinite` and the format of those that are not exact, and adds to
/// `biases`.
void find_noise(const Runs& runs, std::vector<Expected>& expected, std::vector<BiasSums>& biases);

/// Given the truth and the noise, sets the slack of gradients and rounded outputs, where they have any.
void find_slack(const Runs& runs, std::vector<Expected>& expected);

}  // namespace assay::detail
