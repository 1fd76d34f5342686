#include "assay/kernels/deconv_norm_pool_gelu/deconv_norm_pool_gelu.hpp"

#include "assay/kernels/common/choose_path.hpp"
#include "assay/kernels/common/shape.hpp"
#include "assay/kernels/conv_transpose3d/paths.hpp"
#include "assay/kernels/deconv_norm_pool_gelu/fused_layout.hpp"

namespace assay::kernels::deconv_norm_pool_gelu {
namespace {

constexpr const char* kName = "deconv_norm_pool_gelu";

/// In 3xTF32 one tile of the fused path takes longer than a small problem's slabs, which more blocks share.
bool has_few_long_tiles(const Plan& plan) {
  constexpr int64_t kFewCells = 32;  // A multiprocessor.
  const auto [batch, channels, depth, height, width] = plan.output_shape;
  return is_3xtf32(plan.problem.convolution) &&
         batch * depth * height * width * ceil_div<int64_t>(channels, 16) < kFewCells * plan.target.multiprocessors;
}

}  // namespace

std::string_view name_of(Path path) { return std::array{"direct", "fused", "slabs"}[static_cast<size_t>(path)]; }

std::array<int64_t, 5> output_shape(const Problem& problem) {
  constexpr std::array<const char*, 3> kAxes{"depth", "height", "width"};
  require(problem.epsilon >= 0, kName, ": epsilon must not be negative, but is ", problem.epsilon);
  std::array<int64_t, 5> shape = conv_transpose3d::output_shape(problem.convolution);
  for (size_t axis = 0; axis < kAxes.size(); ++axis) {
    require_in_range(kName, "pool", problem.pool[axis], 1, kAxes[axis]);
    require(shape[2 + axis] >= problem.pool[axis], kName, ": the convolution's result, of size ", shape[2 + axis],
            ", is smaller than the pooling kernel, ", problem.pool[axis], ", along ", kAxes[axis]);
    shape[2 + axis] /= problem.pool[axis];
  }
  return shape;
}

Plan make_plan(const Problem& problem, const Target& target, std::optional<Path> path) {
  Plan plan{.problem = problem, .output_shape = output_shape(problem), .target = target};
  if (!path && (!fused::reads_well(problem.convolution) || has_few_long_tiles(plan))) {
    choose_path(kName, plan, path, {{Path::kSlabs, slabs_workspace_bytes}, {Path::kFused, fused_workspace_bytes}});
  } else {
    choose_path(kName, plan, path, {{Path::kFused, fused_workspace_bytes}, {Path::kSlabs, slabs_workspace_bytes}});
  }
  return plan;
}

void run(const Plan& plan, const Operands& operands, const Norm& norm, cudaStream_t stream) {
  require(plan.problem.convolution.dtype == DType::kFloat32, kName, ": run takes float32, and forward every type");
  forward(plan, {buffers_of(operands), norm.offset, norm.gain, norm.shift, norm.means}, stream);
}

void forward(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  const Operands operands = operands_of(buffers.convolution);
  const Norm norm = norm_of(buffers);
  if (plan.output_shape[0] > 0) {
    conv_transpose3d::require_operands(kName, operands, plan.workspace_bytes);
    require(norm.offset != nullptr && norm.gain != nullptr && norm.shift != nullptr, kName,
            ": offset, gain and shift must not be null");
    std::array{run_direct, run_fused, run_slabs}[static_cast<size_t>(plan.path)](plan, operands, norm, stream);
  }
}

}  // namespace assay::kernels::deconv_norm_pool_gelu
