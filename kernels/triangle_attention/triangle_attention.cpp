#include "assay/kernels/triangle_attention/triangle_attention.hpp"

#include "assay/kernels/common/choose_path.hpp"
#include "assay/kernels/common/shape.hpp"
#include "assay/kernels/triangle_attention/paths.hpp"

namespace assay::kernels::triangle_attention {
namespace {

constexpr const char* kName = "triangle_attention";

}  // namespace

std::string_view name_of(Path path) { return std::array{"direct", "flash", "fused"}[static_cast<size_t>(path)]; }

void validate(const Problem& problem) {
  require_in_range(kName, "the batch size", problem.batch, 0);
  require_in_range(kName, "N", problem.size, 0);
  require_in_range(kName, "the channel count", problem.channels, 1);
  require(problem.heads > 0 && problem.channels % problem.heads == 0, kName, ": the ", problem.channels,
          " channels must be divisible by a positive number of heads, not by ", problem.heads);
  require(problem.epsilon >= 0, kName, ": epsilon must not be negative, but is ", problem.epsilon);
  require_addressable(kName, {problem.batch, problem.size, problem.size, problem.channels, 8});
}

Plan make_plan(const Problem& problem, const Target& target, std::optional<Path> path) {
  validate(problem);
  Plan plan{problem, target, Path::kDirect, direct_workspace_bytes(problem)};
  choose_path(kName, plan, path, {{Path::kFused, fused_workspace_bytes}, {Path::kFlash, flash_workspace_bytes}});
  return plan;
}

void run(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  if (plan.problem.pairs() == 0) {
    return;
  }
  for (const float* pointer :
       {operands.pairs, operands.gain, operands.shift, operands.query.weight, operands.key.weight,
        operands.value.weight, operands.bias.weight, operands.gate.weight, operands.out.weight}) {
    require(pointer != nullptr && operands.output != nullptr, kName,
            ": pairs, norm, weights and output must not be null");
  }
  require(operands.float_mask == nullptr || operands.bool_mask == nullptr, kName, ": only one mask can be given");
  require_workspace(kName, operands.workspace, plan.workspace_bytes);
  std::array{run_direct, run_flash, run_fused}[static_cast<size_t>(plan.path)](plan, operands, stream);
}

}  // namespace assay::kernels::triangle_attention
