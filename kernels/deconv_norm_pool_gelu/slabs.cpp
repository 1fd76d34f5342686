// The slabs path, for all that the fused one does not serve on a GPU. A path of conv_transpose3d writes one slab to the
// workspace, and a second kernel normalizes, pools and activates it.
#include <algorithm>

#include "assay/kernels/common/choose_path.hpp"
#include "assay/kernels/common/workspace.hpp"
#include "assay/kernels/conv_transpose3d/paths.hpp"
#include "assay/kernels/deconv_norm_pool_gelu/rows.hpp"

namespace assay::kernels::deconv_norm_pool_gelu {
namespace {

namespace convolution = conv_transpose3d;

struct Slabs {
  Extent whole;
  Extent step;
  int64_t slab_bytes = 0;
};

template <typename Body>
void for_each_slab(const Slabs& slabs, const Body& body) {
  const auto [whole, step] = std::pair(slabs.whole, slabs.step);
  for (int64_t n = 0; n < whole[0]; n += step[0]) {
    for (int64_t d = 0; d < whole[1]; d += step[1]) {
      for (int64_t h = 0; h < whole[2]; h += step[2]) {
        body(Slab{{n, d, h},
                  {std::min(step[0], whole[0] - n), std::min(step[1], whole[1] - d), std::min(step[2], whole[2] - h)}});
      }
    }
  }
}

std::optional<Slabs> plan_slabs(const Problem& problem) {
  constexpr int64_t kMaxBytes = int64_t{1} << 30;
  // Smaller slabs would cost more in launches than they save in memory.
  constexpr int64_t kLeastBytes = int64_t{16} << 20;
  constexpr int64_t kMaxSlabs = 4096;
  const convolution::Problem& whole = problem.convolution;
  const auto shape = output_shape(problem);
  const int64_t size = bytes_of(whole.dtype);
  const int64_t row_bytes = shape[1] * problem.pool[0] * problem.pool[1] * unchecked_output_size(whole.width) * size;
  const int64_t input_bytes =
      whole.batch * whole.in_channels * whole.depth.size * whole.height.size * whole.width.size * size;
  const int64_t width = unchecked_output_size(whole.width);
  const int64_t sums_bytes = width > kMaxCrewWidth ? 2 * shape[1] * width * int64_t{sizeof(float)} : 0;
  int64_t room = std::clamp(2 * input_bytes, kLeastBytes, kMaxBytes) / (row_bytes + sums_bytes);
  if (room == 0 || whole.batch == 0) {
    return std::nullopt;
  }
  Slabs slabs{.whole = {shape[0], shape[2], shape[3]}, .slab_bytes = row_bytes};
  int64_t count = 1;
  for (int axis = 2; axis >= 0; --axis) {
    const int64_t pieces = ceil_div(slabs.whole[axis], std::max<int64_t>(room, 1));
    slabs.step[axis] = ceil_div(slabs.whole[axis], pieces);
    slabs.slab_bytes *= slabs.step[axis];
    room /= slabs.whole[axis];
    count *= pieces;
  }
  return count <= kMaxSlabs ? std::optional(slabs) : std::nullopt;
}

convolution::Job job_of(const Problem& problem, const Slab& slab) {
  return {convolution_of(problem, slab), convolution::Result::kOutput, problem.convolution.dtype};
}

/// Takes its pieces of the workspace.
Rows rows_of(const Problem& problem, const Slabs& slabs, const Buffers& buffers, const Target& target,
             Workspace& workspace) {
  const int64_t width = unchecked_output_size(problem.convolution.width);
  Rows rows{{{}, slabs.step}, output_shape(problem),     problem.pool, width,
            problem.epsilon,  problem.convolution.dtype, buffers};
  rows.convolved = workspace.take(slabs.slab_bytes);
  rows.parts = workspace.take<float>(has_crews(rows, target) ? 0 : 2 * rows.count() * width);
  return rows;
}

}  // namespace

convolution::Problem convolution_of(const Problem& problem, const Slab& slab) {
  convolution::Problem part = problem.convolution;
  part.input_strides = input_strides(part);
  part.is_channels_last = false;
  part.batch = slab.count[0];
  part.depth = cropped(part.depth, slab.first[1] * problem.pool[0], slab.count[1] * problem.pool[0]);
  part.height = cropped(part.height, slab.first[2] * problem.pool[1], slab.count[2] * problem.pool[1]);
  return part;
}

std::optional<int64_t> slabs_workspace_bytes(const Problem& problem, const Target& target) {
  const std::optional<Slabs> slabs = target.is_gpu() ? plan_slabs(problem) : std::nullopt;
  if (!slabs) {
    return std::nullopt;
  }
  Workspace workspace;
  rows_of(problem, *slabs, {}, target, workspace);
  int64_t most = 0;
  for_each_slab(
      *slabs, [&](const Slab& slab) { most = std::max(most, choose(job_of(problem, slab), target).workspace_bytes); });
  return workspace.bytes() + most;
}

void run_slabs(const Plan& plan, const Operands& operands, const Norm& norm, cudaStream_t stream) {
  const Problem& problem = plan.problem;
  const Slabs slabs = as_planned("deconv_norm_pool_gelu", plan_slabs(problem));
  Workspace workspace(operands.workspace);
  Rows rows = rows_of(problem, slabs, {buffers_of(operands), norm.offset, norm.gain, norm.shift, norm.means},
                      plan.target, workspace);
  void* scratch = workspace.take(0);
  for_each_slab(slabs, [&](const Slab& slab) {
    const convolution::Job job = job_of(problem, slab);
    const auto* input = reinterpret_cast<const char*>(operands.input) +
                        slab.first[0] * input_strides(job.problem)[0] * bytes_of(rows.dtype);
    run_job(job, choose(job, plan.target).path, {input, operands.weight, nullptr, rows.convolved, scratch}, {},
            plan.target, stream);
    rows.slab = slab;
    finish_rows(rows, plan.target, stream);
  });
}

}  // namespace assay::kernels::deconv_norm_pool_gelu
