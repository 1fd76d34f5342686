// The choice of a path for the output and for each gradient, and the way into it.
#include <numeric>

#include "assay/kernels/common/choose_path.hpp"
#include "assay/kernels/conv_transpose3d/paths.hpp"
#include "assay/kernels/conv_transpose3d/tma_layout.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

constexpr const char* kName = "conv_transpose3d";

int64_t taps_of(const Problem& problem) { return problem.depth.kernel * problem.height.kernel * problem.width.kernel; }

bool has_wgmma(const Problem& problem, const Target& target) { return target.is_hopper() && !is_3xtf32(problem); }

std::optional<HaloLayout> halo_layout_of(Job job, Path path, const Target& target) {
  job.uses_wgmma = path == Path::kHalo;
  return job.uses_wgmma && !has_wgmma(job.problem, target) ? std::nullopt : plan_halo(job, target);
}

/// The first half of the col2im path: a kernel of one tap, which has each real tap's products as float32 channels.
std::optional<HaloLayout> columns_of(const Job& job, const Target& target) {
  constexpr int64_t kMaxBytes = int64_t{1} << 31;
  Problem flat = job.problem;
  flat.input_strides.reset();
  if (job.result != Result::kOutput || !stencil_workspace_bytes({flat}, target)) {
    return std::nullopt;
  }
  flat.input_strides = job.problem.input_strides;
  flat.is_channels_last = false;
  flat.out_channels *= taps_of(flat);
  for (Axis* axis : {&flat.depth, &flat.height, &flat.width}) {
    *axis = {.size = axis->size};
  }
  const auto layout = halo_layout_of({flat}, has_wgmma(flat, target) ? Path::kHalo : Path::kMma, target);
  return layout && layout->result_elements <= kMaxBytes / 4 ? layout : std::nullopt;
}

/// At stride 1, the input's gradient is a transposed convolution too, with the taps mirrored.
std::optional<Problem> forward_problem_of(const Job& job) {
  Problem problem = job.problem;
  if (job.result == Result::kOutput) {
    return problem;
  }
  std::swap(problem.in_channels, problem.out_channels);
  problem.input_strides = job.gradient_strides;
  for (Axis* axis : {&problem.depth, &problem.height, &problem.width}) {
    const int64_t padding = (axis->kernel - 1) * axis->dilation - axis->padding;
    if (job.result == Result::kWeightGradient || axis->stride != 1 || axis->output_padding != 0 || padding < 0) {
      return std::nullopt;
    }
    *axis = {
        .size = unchecked_output_size(*axis), .kernel = axis->kernel, .padding = padding, .dilation = axis->dilation};
  }
  return problem;
}

int64_t positions_of(const Problem& problem) {
  return problem.batch * problem.groups * problem.depth.size * problem.height.size * problem.width.size;
}

/// The loads of the wgmma and planes paths run along width, and take two elements at once.
bool suits_producers(const Problem& problem) {
  return input_strides(problem)[4] == 1 && (problem.dtype == DType::kFloat32 || problem.width.size % 2 == 0);
}

/// Each block of the planes path repeats two tiles of another's. That takes very few channels to make up, or more
/// tiles. In 3xTF32 its tiles are half as large, and the widest also need a long sum to make up for their stores.
bool planes_pay(const Problem& problem, const Target& target) {
  constexpr int64_t kFewChannels = 24;
  constexpr int64_t kManyChannels = 32;
  constexpr int64_t kBlockPositions = 1024;
  const int64_t channels = problem.out_channels / problem.groups;
  if (is_3xtf32(problem) && channels > kManyChannels && problem.in_channels / problem.groups < kManyChannels) {
    return false;
  }
  return channels <= kFewChannels || positions_of(problem) >= kBlockPositions * target.multiprocessors;
}

/// The tiles of the wgmma path are large, and have 64 channels. With several phases along width its stores are strided,
/// which only the long sums of 3xTF32 hide.
bool wgmma_pays(const Problem& problem, const Target& target) {
  constexpr int64_t kTilePositions = 320;
  constexpr int64_t kLongSum = 256;
  const int64_t channels = problem.out_channels / problem.groups;
  const auto phases_with_taps = [](const Axis& axis) { return axis.stride / std::gcd(axis.stride, axis.dilation); };
  const int64_t phases =
      phases_with_taps(problem.depth) * phases_with_taps(problem.height) * phases_with_taps(problem.width);
  const bool has_one_phase = phases_with_taps(problem.width) == 1;
  const bool is_long = taps_of(problem) * (problem.in_channels / problem.groups) >= kLongSum * phases;
  return (is_3xtf32(problem) ? has_one_phase || is_long : has_one_phase && problem.width.kernel > 1 && is_long) &&
         channels >= 16 &&
         2 * positions_of(problem) * ceil_div<int64_t>(channels, kTileChannels) >=
             kTilePositions * target.multiprocessors;
}

/// With one block of K, the tma path is bound by memory. A copy of the input that L2 cannot hold then costs more than
/// the estimates show.
bool is_bound_by_copy(const TmaLayout& layout) {
  constexpr int64_t kCachedBytes = int64_t{32} << 20;
  return layout.result == Result::kOutput && layout.blocks_of(0) == 1 &&
         copy_bytes_of(layout.source, layout.dtype) > kCachedBytes;
}

bool tma_pays(const Job& job, const Target& target) {
  const auto layout = plan_tma(job, target);
  const auto other = layout && !is_bound_by_copy(*layout) ? halo_layout_of(job, Path::kHalo, target) : std::nullopt;
  return layout && other && microseconds_of(*layout, target) < microseconds_of(*other, target);
}

bool pays(Path path, const Job& job, const Target& target) {
  const Problem& problem = job.problem;
  const int64_t group_in = problem.in_channels / problem.groups;
  const int64_t group_out = problem.out_channels / problem.groups;
  switch (path) {
    case Path::kStencil:
      return group_in * group_out <= 9;
    case Path::kCol2im:
      return taps_of(problem) > 1 && group_out <= 8 && 40 * group_out <= group_in * bytes_of(problem.dtype);
    case Path::kPlanes:
    case Path::kWgmma: {
      const std::optional<Problem> forward = forward_problem_of(job);
      const bool is_wide = forward && forward->out_channels > kTileChannels && tma_pays(job, target);
      return forward && !is_wide && suits_producers(*forward) &&
             (path == Path::kPlanes ? planes_pay : wgmma_pays)(*forward, target);
    }
    case Path::kTma:
      return tma_pays(job, target);
    default:
      return true;
  }
}

}  // namespace

std::optional<int64_t> workspace_bytes_of(const Job& job, Path path, const Target& target) {
  switch (path) {
    case Path::kDirect:
      return 0;
    case Path::kWgmma:
    case Path::kPlanes: {
      const std::optional<Problem> problem = forward_problem_of(job);
      return problem ? (path == Path::kPlanes ? planes_workspace_bytes : wgmma_workspace_bytes)(*problem, target)
                     : std::nullopt;
    }
    case Path::kStencil:
      return job.result == Result::kWeightGradient ? std::nullopt : stencil_workspace_bytes(job, target);
    case Path::kTma: {
      // Tensors that turn out to be misaligned take the halo path.
      const auto layout = plan_tma(job, target);
      const auto spare = layout ? halo_layout_of(job, Path::kHalo, target) : std::nullopt;
      return layout && spare ? std::optional(std::max(workspace_bytes_of(*layout), workspace_bytes_of(*spare)))
                             : std::nullopt;
    }
    default: {
      const auto layout = path == Path::kCol2im ? columns_of(job, target) : halo_layout_of(job, path, target);
      if (!layout) {
        return std::nullopt;
      }
      return workspace_bytes_of(*layout) +
             (path == Path::kCol2im ? layout->result_elements * int64_t{sizeof(float)} : 0);
    }
  }
}

Choice choose(const Job& job, const Target& target, std::optional<Path> wanted) {
  using enum Path;
  // First those that pay, and then any that serves.
  for (const bool is_picky : {true, false}) {
    for (const Path path : {kStencil, kCol2im, kPlanes, kWgmma, kTma, kHalo, kMma}) {
      if (wanted ? path == *wanted : !is_picky || pays(path, job, target)) {
        if (const std::optional<int64_t> bytes = workspace_bytes_of(job, path, target)) {
          return {path, *bytes};
        }
      }
    }
  }
  require(wanted.value_or(kDirect) == kDirect, kName, ": the ", name_of(wanted.value_or(kDirect)),
          " path cannot serve this problem on this device");
  return {};
}

bool gives_bias_gradient(const Job& job, Path path, const Target& target) {
  const auto layout = job.result == Result::kWeightGradient && (path == Path::kHalo || path == Path::kMma)
                          ? halo_layout_of(job, path, target)
                          : std::nullopt;
  return layout && sums_bias(*layout);
}

void run_job(const Job& job, Path path, const Buffers& buffers, const Gradients& gradients, const Target& target,
             cudaStream_t stream, bool follows_tma) {
  const bool is_output = job.result == Result::kOutput;
  const bool is_weight = job.result == Result::kWeightGradient;
  const HaloBuffers own{is_output ? buffers.input : gradients.output,
                        is_weight ? buffers.input : buffers.weight,
                        is_output ? buffers.bias : nullptr,
                        is_output ? buffers.output : (is_weight ? gradients.weight : gradients.input),
                        buffers.workspace,
                        gives_bias_gradient(job, path, target) ? gradients.bias : nullptr};
  const Operands operands = operands_of({own.source, own.factor, own.bias, own.result, own.workspace});
  if (job.problem.batch == 0 && !is_weight) {
    return;
  }
  switch (path) {
    case Path::kDirect:
      return is_output ? direct_forward(job.problem, buffers, target, stream)
                       : direct_gradient(job, buffers, gradients, target, stream);
    case Path::kWgmma:
      return run_wgmma(as_planned(kName, forward_problem_of(job)), !is_output, operands, target, stream);
    case Path::kPlanes:
      return run_planes(as_planned(kName, forward_problem_of(job)), !is_output, operands, target, stream);
    case Path::kStencil:
      return run_stencil(job, own, target, stream);
    case Path::kTma: {
      if (const TmaLayout layout = as_planned(kName, plan_tma(job, target)); can_run_tma(layout, own)) {
        const bool has_copy = follows_tma && reinterpret_cast<uintptr_t>(gradients.input) % kVectorBytes == 0;
        return run_tma(layout, own, has_copy, target, stream);
      }
      return run_halo(as_planned(kName, halo_layout_of(job, Path::kHalo, target)), own, target, stream);
    }
    case Path::kCol2im: {
      const HaloLayout layout = as_planned(kName, columns_of(job, target));
      void* columns = static_cast<char*>(own.workspace) + workspace_bytes_of(layout);
      run_halo(layout, {own.source, own.factor, nullptr, columns, own.workspace}, target, stream);
      return add_taps(job, layout.other, {columns, nullptr, own.bias, own.result}, target, stream);
    }
    default:
      return run_halo(as_planned(kName, halo_layout_of(job, path, target)), own, target, stream);
  }
}

}  // namespace assay::kernels::conv_transpose3d
