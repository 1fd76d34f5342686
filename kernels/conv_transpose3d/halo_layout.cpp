#include "assay/kernels/conv_transpose3d/halo_layout.hpp"

#include <algorithm>

#include "assay/kernels/common/shape.hpp"
#include "assay/kernels/conv_transpose3d/paths.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

using Five = std::array<int64_t, 5>;

/// For the gradients: an ordinary convolution with a stride, which has one phase.
GemmAxis gathering_axis(const Axis& axis) {
  const auto kernel = static_cast<int>(axis.kernel);
  const auto dilation = static_cast<int>(axis.dilation);
  const auto origin = static_cast<int>(-axis.padding);
  return {.kernel = kernel,
          .stride = 1,
          .cells = static_cast<int>(axis.size),
          .tap_step = 1,
          .input_step = -dilation,
          .origin = origin,
          .reach = (kernel - 1) * dilation,
          .phases = {Phase{.taps = kernel, .lead = origin}}};
}

/// Elements from a channel's first to its last.
double span_of(const Five& shape, const Five& strides) {
  double span = 0;
  for (size_t axis = 2; axis < shape.size(); ++axis) {
    span += static_cast<double>(shape[axis] - 1) * static_cast<double>(strides[axis]);
  }
  return span;
}

int merged_groups(const HaloLayout& layout) {
  constexpr int kLeastColumns = 16;
  int merged = std::max(kLeastColumns / layout.group_in.value(), 1);
  while (layout.groups % merged != 0) {
    --merged;
  }
  return merged;
}

}  // namespace

Volume volume_of(const Five& shape, const Five& strides, int groups) {
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const auto used = [&](size_t axis) { return shape[axis] == 1 ? 0 : strides[axis]; };
  return {.sample_stride = used(0),
          .channel_stride = used(1),
          .group_stride = groups == 1 ? 0 : shape[1] / groups * strides[1],
          .strides = {narrow(used(2)), narrow(used(3)), narrow(used(4))},
          .sizes = {narrow(shape[2]), narrow(shape[3]), narrow(shape[4])},
          .batch = narrow(shape[0]),
          .channels = narrow(shape[1] / groups)};
}

std::optional<HaloLayout> describe(const Job& job, const Target& target) {
  const Problem& problem = job.problem;
  const Five input = input_shape(problem);
  const Five output = unchecked_output_shape(problem);
  const std::array axes{problem.depth, problem.height, problem.width};
  const bool is_output = job.result == Result::kOutput;
  const bool is_weight = job.result == Result::kWeightGradient;
  const Five& source = is_output ? input : output;
  const Five& other = is_output ? output : input;
  const Five source_strides = is_output ? input_strides(problem) : job.gradient_strides;
  const Five other_strides = is_weight ? input_strides(problem) : result_strides(problem, other);
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const double weights = real(problem.in_channels) * real(problem.out_channels / problem.groups) *
                         real(axes[0].kernel * axes[1].kernel) * real(axes[2].kernel);
  const double places = real(input[0]) * real(std::max(input[2], output[2])) * real(std::max(input[3], output[3])) *
                        real(std::max(input[4], output[4]));
  if (!target.is_ampere_or_newer() || problem.batch == 0 || std::ranges::min(source_strides) < 0 ||
      std::ranges::min(other_strides) < 0 || !fits(axes[0], output[2]) || !fits(axes[1], output[3]) ||
      !fits(axes[2], output[4]) ||
      std::max({span_of(source, source_strides), span_of(other, other_strides), weights, places}) > kMaxCount) {
    return std::nullopt;
  }
  HaloLayout layout{
      .result = job.result,
      .dtype = problem.dtype,
      .result_dtype = job.result_dtype,
      .uses_wgmma = job.uses_wgmma,
      .parts = is_3xtf32(problem) ? 2 : 1,
      .groups = static_cast<int>(problem.groups),
      .group_in = Divisor(static_cast<int>(problem.in_channels / problem.groups)),
      .group_out = Divisor(static_cast<int>(problem.out_channels / problem.groups)),
      .result_elements = is_weight ? static_cast<int64_t>(weights) : other[0] * contiguous_strides(other)[0]};
  for (size_t i = 0; i < axes.size(); ++i) {
    layout.axes[i] = is_output ? plan_axis(axes[i], output[2 + i]) : gathering_axis(axes[i]);
    layout.boxes.steps[i] = is_output ? 1 : static_cast<int>(axes[i].stride);
  }
  if (is_weight) {
    layout.groups /= merged_groups(layout);
  }
  layout.boxes.source = volume_of(source, source_strides, layout.groups);
  layout.other = volume_of(other, other_strides, layout.groups);
  const auto& [depth, height, width] = layout.axes;
  layout.phases = depth.stride * height.stride * width.stride;
  for (int i = 0; i < std::min(layout.phases, kMaxAllPhases); ++i) {
    const auto [d, h, w] = layout.phase_places[i] = {static_cast<uint8_t>(i / width.stride / height.stride),
                                                     static_cast<uint8_t>(i / width.stride % height.stride),
                                                     static_cast<uint8_t>(i % width.stride)};
    layout.phase_taps[i] = depth.phases[d].taps * height.phases[h].taps * width.phases[w].taps;
  }
  return layout;
}

bool can_read_input(const HaloLayout& layout) {
  const Volume& input = layout.other;
  const Extent& cells = layout.boxes.cells;
  const int64_t steps = input.sample_stride | input.group_stride | input.channel_stride | input.strides[0] |
                        input.strides[1] | cells.columns.value();
  return layout.result == Result::kWeightGradient && layout.dtype != DType::kFloat32 && input.strides[2] == 1 &&
         steps % layout.chunk_elements() == 0 && input.batch % cells.samples == 0 &&
         input.sizes[0] % cells.planes.value() == 0 && input.sizes[1] % cells.rows.value() == 0 &&
         input.sizes[2] % cells.columns.value() == 0;
}

bool sums_bias(const HaloLayout& layout) {
  const Boxes& boxes = layout.boxes;
  bool tiles_output = true;
  for (size_t i = 0; i < layout.axes.size(); ++i) {
    const GemmAxis& axis = layout.axes[i];
    tiles_output = tiles_output && axis.kernel == boxes.steps[i] && (axis.kernel == 1 || axis.input_step == -1) &&
                   axis.phases[0].lead == 0 && boxes.source.sizes[i] == axis.cells * axis.kernel;
  }
  return layout.result == Result::kWeightGradient && layout.dtype != DType::kFloat32 && layout.groups == 1 &&
         tiles_output && boxes.cells.count() % (2 * layout.chunk_elements()) == 0;
}

Access access_for(const Boxes& boxes, DType dtype, const void* start) {
  const Volume& source = boxes.source;
  const int64_t outer = source.sample_stride | source.group_stride | source.strides[0] | source.strides[1];
  const auto first = static_cast<int64_t>(reinterpret_cast<uintptr_t>(start) / bytes_of(dtype));
  if (source.channel_stride == 1 &&
      (first | outer | source.strides[2] | source.channels) % (kVectorBytes / bytes_of(dtype)) == 0) {
    return Access::kChunks;
  }
  const int tile_step = boxes.tiles.columns.value() > 1 ? boxes.cells.columns.value() * boxes.steps[2] : 0;
  const int along_width = source.sizes[2] | boxes.origins[2] | boxes.box.columns.value() | tile_step;
  const bool has_pairs = source.strides[2] == 1 && (first | outer | source.channel_stride | along_width) % 2 == 0;
  return dtype == DType::kFloat32 || has_pairs ? Access::kWords : Access::kHalves;
}

}  // namespace assay::kernels::conv_transpose3d
