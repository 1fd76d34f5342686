// The backward pass. It convolves again into the workspace, turns that result into its gradient in place, and hands
// that to the convolution's backward pass. Given the windows' means, one fused kernel may do the first two steps.
#include "assay/kernels/common/shape.hpp"
#include "assay/kernels/common/sum_parts.hpp"
#include "assay/kernels/common/workspace.hpp"
#include "assay/kernels/conv_transpose3d/paths.hpp"
#include "assay/kernels/deconv_norm_pool_gelu/rows.hpp"

namespace assay::kernels::deconv_norm_pool_gelu {
namespace {

namespace convolution = conv_transpose3d;

constexpr const char* kName = "deconv_norm_pool_gelu";

struct Steps {
  Rows rows;
  convolution::Job job;
  convolution::Choice choice;
  convolution::BackwardPlan backward;
  std::optional<convolution::GemmLayout> fused;
  PartsShape parts;
  void* scratch;
  int64_t workspace_bytes;
};

std::optional<convolution::GemmLayout> fused_layout_if_faster(const Problem& problem, const Target& target) {
  const convolution::Problem& whole = problem.convolution;
  const bool gains = gains_from_means(problem.pool, {whole.depth.stride, whole.height.stride, whole.width.stride},
                                      whole.out_channels / whole.groups, unchecked_output_size(whole.width));
  const auto layout = gains && whole.batch > 0 && !is_3xtf32(whole) && fused::reads_well(whole)
                          ? fused::layout_of(problem, target)
                          : std::nullopt;
  return layout && layout->row_pitch.value() == fused::kBackwardPitch ? layout : std::nullopt;
}

Steps steps_of(const Problem& problem, const Target& target, std::optional<convolution::Path> path, bool has_means,
               const Buffers& buffers = {}, const Gradients& gradients = {}) {
  const auto shape = output_shape(problem);
  convolution::Problem whole = problem.convolution;
  whole.is_channels_last = false;
  const auto convolved = convolution::unchecked_output_shape(whole);
  const Extent count{shape[0], ceil_div(convolved[2], problem.pool[0]), ceil_div(convolved[3], problem.pool[1])};
  Steps steps{
      .rows =
          {{{}, count}, shape, problem.pool, convolved[4], problem.epsilon, whole.dtype, buffers, nullptr, gradients},
      .job = {whole, convolution::Result::kOutput, whole.dtype}};
  steps.rows.missing = {count[1] * problem.pool[0] - convolved[2], count[2] * problem.pool[1] - convolved[3]};
  steps.fused = path || !has_means ? std::nullopt : fused_layout_if_faster(problem, target);
  if (steps.fused) {
    steps.choice.workspace_bytes = steps.fused->packed_bytes();
    steps.parts = fused_parts_of(*steps.fused, target);
  } else {
    steps.choice = choose(steps.job, target, path);
    steps.parts = {parts_of(steps.rows, target), convolved[4]};
  }
  steps.backward = unchecked_backward_plan(problem.convolution, false, target, path);
  Workspace workspace(buffers.convolution.workspace);
  steps.rows.convolved = workspace.take(convolved[0] * contiguous_strides(convolved)[0] * bytes_of(whole.dtype));
  steps.rows.parts = workspace.take<float>(2 * steps.parts.parts * steps.parts.columns);
  steps.scratch = workspace.take(std::max(steps.choice.workspace_bytes, steps.backward.workspace_bytes));
  steps.workspace_bytes = workspace.bytes();
  return steps;
}

}  // namespace

// The fused kernel's tiles must be mostly real channels and cells.
bool gains_from_means(const std::array<int64_t, 3>& pool, const std::array<int64_t, 3>& stride, int64_t channels,
                      int64_t width) {
  constexpr double kLeastFill = 0.59;
  const auto cells = ceil_div<int64_t>(width, fused::kWidthPhases);
  const double filled = static_cast<double>(channels) * static_cast<double>(cells);
  const auto rows = static_cast<double>(round_up<int64_t>(channels, convolution::kTileChannels));
  return pool == stride && pool[2] == fused::kWidthPhases && cells <= fused::kBackwardPitch &&
         filled >= kLeastFill * rows * fused::kBackwardPitch;
}

BackwardPlan make_backward_plan(const Problem& problem, const Target& target, std::optional<convolution::Path> path) {
  return {problem, target, path,
          std::max(steps_of(problem, target, path, false).workspace_bytes,
                   steps_of(problem, target, path, true).workspace_bytes)};
}

void backward(const BackwardPlan& plan, const Buffers& buffers, const Gradients& gradients, cudaStream_t stream) {
  const convolution::Buffers& given = buffers.convolution;
  const convolution::Gradients& wanted = gradients.convolution;
  const Steps steps = steps_of(plan.problem, plan.target, plan.path, buffers.means != nullptr, buffers, gradients);
  const Rows& rows = steps.rows;
  require(rows.count() == 0 || (given.input != nullptr && given.weight != nullptr && buffers.offset != nullptr &&
                                buffers.gain != nullptr && buffers.shift != nullptr && wanted.output != nullptr),
          kName, ": input, weight, offset, gain, shift and the output's gradient must not be null");
  require_workspace(kName, given.workspace, plan.workspace_bytes);
  const convolution::Buffers own{given.input, given.weight, nullptr, rows.convolved, steps.scratch};
  if (steps.fused) {
    differentiate_fused(rows, *steps.fused, steps.scratch, plan.target, stream);
  } else {
    run_job(steps.job, steps.choice.path, own, {}, plan.target, stream);
    differentiate_rows(rows, plan.target, stream);
  }
  const auto [parts, columns] = steps.parts;
  for (const auto& [target, first] : {std::pair(gradients.gain, int64_t{0}), std::pair(gradients.shift, columns)}) {
    if (target != nullptr) {
      sum_parts({rows.parts + first, parts, rows.width, 2 * columns}, target, rows.dtype, plan.target, stream);
    }
  }
  convolution::backward(steps.backward, own, {rows.convolved, wanted.input, wanted.weight}, stream);
}

}  // namespace assay::kernels::deconv_norm_pool_gelu
