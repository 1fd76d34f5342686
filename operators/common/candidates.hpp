// What the specs share.
#pragma once

#include <cmath>
#include <optional>

#include "assay/harness/spec/spec.hpp"
#include "assay/kernels/common/accuracy.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay::operators {

constexpr kernels::Accuracy accuracy_of(Precision precision) {
  return precision >= Precision::kTf32 ? kernels::Accuracy::kTf32 : kernels::Accuracy::kFp32;
}

/// How PyTorch initializes the parameters of a layer with this fan-in.
inline Distribution default_weights(int64_t fan) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan));
  return Distribution::uniform(-bound, bound);
}

/// `assay`, on the path that its plan picks, and one candidate for each path in `forced`, which only small cases on a
/// GPU meet. `plan` and `launch` take the call and an optional path.
template <typename Path, typename Planner, typename Launcher>
std::vector<Candidate> planned_candidates(std::initializer_list<Path> forced, Planner plan, Launcher launch) {
  std::vector<std::optional<Path>> paths{std::nullopt};
  paths.insert(paths.end(), forced.begin(), forced.end());
  std::vector<Candidate> candidates;
  for (const std::optional<Path> path : paths) {
    const auto route = [path, plan](const Call& call) {
      const auto made = plan(call, path);
      return Route{.path = std::string(name_of(made.path)), .workspace_bytes = made.workspace_bytes};
    };
    candidates.push_back({.name = std::string(path ? name_of(*path) : "assay"),
                          .run = [path, launch](Call& call) { launch(call, path); },
                          .route = route,
                          .on_cpu = !path,
                          .coverage = path ? Coverage::kSmallCases : Coverage::kAllCases});
  }
  return candidates;
}

}  // namespace assay::operators
