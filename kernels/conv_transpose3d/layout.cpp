#include "assay/kernels/conv_transpose3d/layout.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "assay/kernels/conv_transpose3d/paths.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

/// Bounds every per-axis number, so that a product of two fits an int.
constexpr int64_t kMaxExtent = (1 << 15) - 1;
constexpr double kMaxIndex = 0x1p30;

/// Either no tap reaches past the pitch, or those that do find the zeros with which the next row starts.
int min_pitch(const GemmAxis& axis) {
  return std::min(axis.cells + axis.reach,
                  std::max({axis.cells, axis.size - axis.origin, axis.cells + axis.origin + axis.reach}));
}

bool has_empty_phase(const GemmAxis& axis) {
  return std::any_of(axis.phases.begin(), axis.phases.begin() + axis.stride,
                     [](const Phase& phase) { return phase.taps == 0; });
}

int max_taps(const GemmAxis& axis) { return std::ranges::max(axis.phases, {}, &Phase::taps).taps; }

/// Sizes a stage of `rows` height taps and 2^`chunk_shift` chunks, and returns its bytes.
int64_t size_stage(GemmLayout& layout, const GemmShape& shape, int rows, int chunk_shift) {
  const int64_t positions = int64_t{kConsumerGroups} * shape.group_positions + layout.width.reach +
                            int64_t{rows - 1} * layout.height.input_step * layout.row_pitch.value();
  const int64_t width_taps = shape.width_phases == 1 ? max_taps(layout.width) : layout.width.kernel;
  const int64_t input_vectors = round_up<int64_t>(positions, 8) * 2 * layout.parts << chunk_shift;
  const int64_t vectors = input_vectors + (rows * width_taps * layout.tap_vectors() << chunk_shift);
  layout.stage_rows = rows;
  layout.stage_chunk_shift = chunk_shift;
  layout.stage_positions = static_cast<int>(round_up<int64_t>(positions, 8));
  layout.stage_input_vectors = static_cast<int>(input_vectors);
  layout.stage_vectors = static_cast<int>(vectors);
  return vectors * kVectorBytes;
}

/// Height taps share their staged inputs, so a stage takes as many as leave room for three stages, and then
/// enough chunks to be worth its barriers.
bool plan_stages(GemmLayout& layout, const GemmShape& shape, const Target& target) {
  const int room = target.shared_bytes_per_block - kHeaderBytes;
  const int height_taps = max_taps(layout.height);
  int rows = height_taps;
  const auto stage_fits = [&](int stage_rows, int chunk_shift, int stages) {
    return size_stage(layout, shape, stage_rows, chunk_shift) <= room / stages &&
           (stage_rows * layout.width.kernel << chunk_shift) <= kMaxProducts;
  };
  while (rows > 1 && !stage_fits(rows, 0, 3)) {
    --rows;
  }
  rows = ceil_div(height_taps, ceil_div(height_taps, rows));
  // N, summed over a stage's wgmmas. Beyond it, more stages hide more latency than larger ones save.
  constexpr int kEnoughN = 1600;
  int chunk_shift = 0;
  while (layout.chunks % (2 << chunk_shift) == 0 &&
         (rows * layout.width.kernel * shape.group_positions << chunk_shift) < kEnoughN &&
         stage_fits(rows, chunk_shift + 1, 3)) {
    ++chunk_shift;
  }
  if (!stage_fits(rows, chunk_shift, 2)) {
    return false;
  }
  layout.stages = std::min(room / (layout.stage_vectors * kVectorBytes), kMaxStages);
  return true;
}

void list_wgmmas(GemmLayout& layout, const GemmShape& shape) {
  const GemmAxis& width = layout.width;
  const int chunks = 1 << layout.stage_chunk_shift;
  int count = 0;
  for (int index = 0; index < width.stride; ++index) {
    const Phase& phase = width.phases[index];
    layout.first_products[index] = count;
    for (int row_chunk = 0; row_chunk < layout.stage_rows * chunks; ++row_chunk) {
      for (int tap = 0; tap < phase.taps; ++tap) {
        // A stage holds the weights of one phase, or those of all in the kernel's order.
        const int slot = shape.width_phases == 1 ? row_chunk * phase.taps + tap
                                                 : row_chunk * width.kernel + phase.first_tap + tap * width.tap_step;
        layout.products[count++] = {
            .weights = slot * layout.tap_vectors(),
            .inputs = row_chunk % chunks * 2 * layout.parts * layout.stage_positions -
                      row_chunk / chunks * layout.height.input_step * layout.row_pitch.value() + phase.lead -
                      tap * width.input_step - width.origin,
        };
      }
    }
  }
  layout.has_triple =
      width.kernel == 3 && width.stride == shape.width_phases && (width.stride == 1 || width.phases[0].taps == 1);
  const int second = width.stride == 1 ? 1 : layout.first_products[1];
  if (layout.has_triple) {
    layout.triple = {layout.products[0], layout.products[second], layout.products[second + 1]};
  }
}

}  // namespace

bool fits(const Axis& axis, int64_t output) {
  return axis.stride <= kMaxPhases &&
         std::max({axis.size, output, axis.padding, axis.kernel * axis.dilation}) <= kMaxExtent;
}

GemmAxis plan_axis(const Axis& axis, int64_t output) {
  const auto stride = static_cast<int>(axis.stride);
  const auto dilation = static_cast<int>(axis.dilation);
  GemmAxis planned{
      .size = static_cast<int>(axis.size),
      .output = static_cast<int>(output),
      .kernel = static_cast<int>(axis.kernel),
      .stride = stride,
      .cells = ceil_div(static_cast<int>(output), stride),
      .tap_step = stride / std::gcd(stride, dilation),
      .input_step = dilation / std::gcd(stride, dilation),
  };
  int greatest = 0;
  for (int tap = 0; tap < planned.kernel; ++tap) {
    const int shift = tap * dilation - static_cast<int>(axis.padding);
    const int phase = (shift % stride + stride) % stride;
    const int offset = (phase - shift) / stride;
    if (planned.phases[phase].taps++ == 0) {
      planned.phases[phase].first_tap = tap;
      planned.phases[phase].lead = offset;
    }
    greatest = tap == 0 ? offset : greatest;
    planned.origin = offset;  // Offsets only fall.
  }
  planned.reach = greatest - planned.origin;
  return planned;
}

std::optional<GemmLayout> plan_gemm(const Problem& problem, const GemmShape& shape, const Target& target) {
  const auto [batch, channels, depth, height, width] = unchecked_output_shape(problem);
  if (!target.is_hopper() || problem.is_channels_last || !fits(problem.depth, depth) || !fits(problem.height, height) ||
      !fits(problem.width, width)) {
    return std::nullopt;
  }
  GemmLayout layout{
      .depth = plan_axis(problem.depth, depth),
      .height = plan_axis(problem.height, height),
      .width = plan_axis(problem.width, width),
      .parts = is_3xtf32(problem) ? 2 : 1,
      .dtype = problem.dtype,
  };
  // Single 16-bit elements are slow to load, so pairs must be aligned.
  if (problem.dtype != DType::kFloat32 && layout.width.origin % 2 != 0) {
    --layout.width.origin;
    ++layout.width.reach;
  }
  const bool stacks = shape.stacked_channels > 0;
  if (stacks) {
    layout.tile_channels = shape.stacked_channels;
    layout.stacked_taps = kStackedTaps;
  }
  const int pitch = shape.pitch > 0 ? shape.pitch : round_up(min_pitch(layout.width), 2);
  layout.row_pitch = Divisor(pitch);
  layout.plane_rows = Divisor(min_pitch(layout.height));
  layout.sample_planes = Divisor(layout.depth.cells);

  const auto strides = input_strides(problem);
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const int64_t group_in = problem.in_channels / problem.groups;
  const int64_t group_out = channels / problem.groups;
  const auto channel_tiles = ceil_div<int64_t>(group_out, kTileChannels);
  const double sample_positions = real(layout.depth.cells) * layout.plane_rows.value() * pitch;
  const int64_t samples = stacks ? batch + kStackedTaps - 1 : batch;
  const double positions = real(samples) * sample_positions;
  const double tile_positions = kConsumerGroups * shape.group_positions;
  const double runs =
      stacks ? std::ceil(sample_positions / tile_positions) * real(samples) : std::ceil(positions / tile_positions);
  const double tiles = runs * real(problem.groups * channel_tiles);
  const double channel_span = real(problem.depth.size) * real(strides[2]) +
                              real(problem.height.size) * real(strides[3]) +
                              real(problem.width.size) * real(strides[4]);
  const double tap_chunks = real(problem.groups * channel_tiles) * real(ceil_div<int64_t>(group_in, kChunkChannels)) *
                            real(problem.depth.kernel * problem.height.kernel * problem.width.kernel);
  if (pitch < min_pitch(layout.width) || std::ranges::min(strides) < 0 ||
      std::max({positions, sample_positions, tiles, channel_span, real(group_in) * real(strides[1]) / 2, tap_chunks,
                real(problem.in_channels), real(channels)}) > kMaxIndex) {
    return std::nullopt;
  }
  layout.sample_positions = Divisor(static_cast<int>(sample_positions));
  layout.positions_are_outputs = layout.depth.stride * layout.height.stride * layout.width.stride == 1 &&
                                 pitch == width && layout.plane_rows.value() == height;
  layout.has_empty_phase =
      has_empty_phase(layout.depth) || has_empty_phase(layout.height) || has_empty_phase(layout.width);
  layout.samples = Divisor(std::max(static_cast<int>(samples), 1));
  layout.batch = static_cast<int>(batch);
  layout.groups = static_cast<int>(problem.groups);
  layout.group_in = static_cast<int>(group_in);
  layout.group_out = static_cast<int>(group_out);
  layout.chunks = ceil_div(layout.group_in, 2 * kVectorBytes / bytes_of(problem.dtype));
  layout.channel_tiles = Divisor(static_cast<int>(channel_tiles));
  layout.weight_sets = Divisor(static_cast<int>(problem.groups * channel_tiles));
  layout.tiles = static_cast<int>(tiles);
  layout.sample_stride = strides[0];
  layout.channel_stride = static_cast<int>(strides[1]);
  layout.strides = {static_cast<int>(strides[2]), static_cast<int>(strides[3]), static_cast<int>(strides[4])};
  layout.aligned_pairs =
      strides[4] == 1 &&
      (strides[0] | strides[1] | strides[2] | strides[3] | layout.width.origin | layout.width.size) % 2 == 0;
  if (!plan_stages(layout, shape, target)) {
    return std::nullopt;
  }
  list_wgmmas(layout, shape);
  return layout;
}

}  // namespace assay::kernels::conv_transpose3d
