// What the paths of lstm share, and their entry points.
#pragma once

#include "assay/kernels/lstm/lstm.hpp"

namespace assay::kernels::lstm {

/// The largest hidden size whose recurrent weights fit the registers of a cluster.
inline constexpr int kMaxClusterUnits = 256;
/// Its name in version 0.1.
inline constexpr int kMostClusterUnits = kMaxClusterUnits;

constexpr int64_t state_floats(const Problem& problem) { return problem.batch * problem.width(); }

constexpr int64_t sequence_floats(const Problem& problem) { return state_floats(problem) * problem.steps; }

int64_t direct_workspace_bytes(const Problem& problem);

void run_direct(const Plan& plan, const Operands& operands, cudaStream_t stream);

/// A block owns 32 units.
constexpr int cluster_size_for(int64_t hidden) {
  if (hidden > kMaxClusterUnits) {
    return 16;
  }
  return hidden <= 64 ? 2 : (hidden <= 128 ? 4 : 8);
}

/// A cluster lies in one part of the chip, which strands some multiprocessors: an H100 holds 15 clusters of 8.
inline int resident_clusters(int64_t hidden, const Target& target) {
  return target.multiprocessors * 10 / 11 / cluster_size_for(hidden);
}

bool can_run_in_clusters(int64_t hidden, const Target& target);

/// Twice the units fit a cluster of 16, but only forward in run_typed_in_clusters, and not at fp32.
bool can_run_in_wide_clusters(int64_t hidden, const Target& target);

/// Whether two waves of clusters hold so many samples times directions, at one block a multiprocessor.
bool clusters_pay(int64_t sweeps, int64_t hidden, const Target& target);

/// These serve the cluster path and the stepwise one.
bool can_run_layers(const Problem& problem, const Target& target);
int64_t layers_workspace_bytes(const Problem& problem);
void run_layers(const Plan& plan, const Operands& operands, cudaStream_t stream);

}  // namespace assay::kernels::lstm
