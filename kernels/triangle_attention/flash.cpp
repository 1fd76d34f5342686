// The flash path: the norm with the biases, four projections, the attention with its gate, and the output projection.
// With programmatic dependent launch, each kernel overlaps the end of the one before it. That is most of what a small
// problem can gain.
#include "assay/kernels/triangle_attention/flash.hpp"

#include <numbers>

#include "assay/kernels/common/projection.hpp"

namespace assay::kernels::triangle_attention {

Stages stages_of(const Problem& problem, const Operands& operands) {
  const double scale = std::numbers::log2e / std::sqrt(static_cast<double>(problem.head_channels()));
  return {problem, operands, static_cast<int>(padded_size(problem)), static_cast<float>(scale),
          static_cast<float*>(operands.workspace)};
}

std::optional<int64_t> flash_workspace_bytes(const Problem& problem, const Target& target) {
  constexpr int64_t kMaxBiases = int64_t{1} << 30;
  if (problem.head_channels() > kWidestHead || problem.head_channels() % 4 != 0 ||
      !can_project(target, problem.pairs(), problem.channels, problem.channels) ||
      problem.batch * padded_size(problem) * padded_size(problem) > kMaxBiases / problem.heads) {
    return std::nullopt;
  }
  return bias_floats(problem) * int64_t{sizeof(float)} +
         4 * problem.pairs() * problem.channels * int64_t{sizeof(float)};
}

void run_flash(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  const Problem& problem = plan.problem;
  const Stages stages = stages_of(problem, operands);
  const auto part = [&](int which) {
    return stages.biases + bias_floats(problem) + which * problem.pairs() * problem.channels;
  };
  const Projected projected{part(0), part(1), part(2), part(3)};
  const auto projection = [&](const Linear& linear, const float* from, float* to) {
    return Projection{linear, problem.pairs(), from, problem.channels, to, problem.channels};
  };
  const auto channels = static_cast<int>(problem.channels);

  normalize(stages, plan.target, stream);
  project({{projection(operands.query, operands.output, projected.queries),
            projection(operands.key, operands.output, projected.keys),
            projection(operands.value, operands.output, projected.values),
            projection(operands.gate, operands.output, projected.gates)},
           4,
           channels,
           channels,
           problem.accuracy},
          plan.target, stream);
  attend(stages, projected, plan.target, stream);
  project({{projection(operands.out, projected.queries, operands.output)}, 1, channels, channels, problem.accuracy},
          plan.target, stream);
}

}  // namespace assay::kernels::triangle_attention
