#include "assay/kernels/triangle_attention/triangle_attention.hpp"

#include "assay/kernels/common/shape.hpp"
#include "assay/kernels/triangle_attention/paths.hpp"

namespace assay::kernels::triangle_attention {
namespace {

constexpr const char* kName = "triangle_attention";

}  // namespace

std::string_view name_of(Path path) { return path == Path::kFlash ? "flash" : "direct"; }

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
  if (const auto bytes = path == Path::kDirect ? std::nullopt : flash_workspace_bytes(problem, target)) {
    return {problem, target, Path::kFlash, *bytes};
  }
  require(path != Path::kFlash, kName, ": the flash path cannot serve this problem on this device");
  return {problem, target, Path::kDirect, direct_workspace_bytes(problem)};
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
  (plan.path == Path::kFlash ? run_flash : run_direct)(plan, operands, stream);
}

}  // namespace assay::kernels::triangle_attention
