#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "assay/kernels/common/error.hpp"
#include "assay/kernels/common/target.hpp"

namespace assay::kernels {

template <typename Problem, typename Path>
struct PathOffer {
  Path path;
  /// Nothing if the path cannot run the problem.
  std::optional<int64_t> (*workspace_bytes)(const Problem&, const Target&);
};

/// Sets the plan's path and workspace to those of the first offer that can run its problem, or of the `wanted` one.
/// Without one the plan keeps its direct path, unless another was wanted.
template <typename Plan, typename Path>
void choose_path(const char* operation, Plan& plan, std::optional<Path> wanted,
                 std::initializer_list<PathOffer<decltype(Plan::problem), decltype(Plan::path)>> offers) {
  for (const auto& [path, workspace_bytes] : offers) {
    if (const auto bytes = wanted.value_or(path) == path ? workspace_bytes(plan.problem, plan.target) : std::nullopt) {
      plan.path = path;
      plan.workspace_bytes = *bytes;
      return;
    }
  }
  const Path taken = wanted.value_or(plan.path);
  require(taken == plan.path, operation, ": the ", name_of(taken), " path cannot serve this problem on this device");
}

/// What a path works out again when it runs. It is missing only if the caller has edited the plan.
template <typename Layout>
Layout as_planned(const char* operation, const std::optional<Layout>& layout) {
  if (!layout) {
    throw InvalidArgument(concat(operation, ": the plan was changed after it was made"));
  }
  return *layout;
}

}  // namespace assay::kernels
