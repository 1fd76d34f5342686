// The flash path: the norm with the biases, four projections, the attention with its gate, and the output projection.
// Each launch overlaps the end of the one before it, which is most of what a small problem can gain.
#include "assay/kernels/triangle_attention/flash.hpp"

#include "assay/kernels/common/projection.hpp"

namespace assay::kernels::triangle_attention {
namespace {

constexpr int kProjected = 4;

int64_t padded_size(const Problem& problem) { return round_up<int64_t>(problem.size, kTileKeys); }

int64_t padded_pairs(const Problem& problem) { return problem.batch * padded_size(problem) * padded_size(problem); }

}  // namespace

std::optional<int64_t> flash_workspace_bytes(const Problem& problem, const Target& target) {
  constexpr int64_t kMostBiases = int64_t{1} << 30;
  if (problem.head_channels() > kWidestHead || problem.head_channels() % 4 != 0 ||
      !can_project(target, problem.pairs(), problem.channels, problem.channels) ||
      padded_pairs(problem) > kMostBiases / problem.heads) {
    return std::nullopt;
  }
  return (kProjected * problem.pairs() * problem.channels + padded_pairs(problem) * problem.heads) *
         int64_t{sizeof(float)};
}

void run_flash(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  const Problem& problem = plan.problem;
  const auto part = [&](int which) {
    return static_cast<float*>(operands.workspace) + which * problem.pairs() * problem.channels;
  };
  const Stages stages{problem, operands, static_cast<int>(padded_size(problem)), part(0), part(1), part(2),
                      part(3), part(kProjected)};
  const auto projection = [&](const Linear& linear, const float* from, float* to) {
    return Projection{linear, problem.pairs(), from, problem.channels, to, problem.channels};
  };
  const auto channels = static_cast<int>(problem.channels);

  normalize(stages, plan.target, stream);
  project({{projection(operands.query, operands.output, stages.queries),
            projection(operands.key, operands.output, stages.keys),
            projection(operands.value, operands.output, stages.values),
            projection(operands.gate, operands.output, stages.gates)},
           kProjected, channels, channels, problem.accuracy},
          plan.target, stream);
  attend(stages, plan.target, stream);
  project({{projection(operands.out, stages.queries, operands.output)}, 1, channels, channels, problem.accuracy},
          plan.target, stream);
}

}  // namespace assay::kernels::triangle_attention
