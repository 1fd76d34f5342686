#include "assay/kernels/conv_transpose3d/tma_layout.hpp"

#include <algorithm>
#include <cmath>

#include "assay/kernels/common/shape.hpp"
#include "assay/kernels/conv_transpose3d/fastest_layout.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

TmaOperand operand_of(const Volume& given, DType dtype) {
  const int elements = kVectorBytes / bytes_of(dtype);
  const auto suits = [elements](int64_t size, int64_t stride) {
    return size == 1 || (stride > 0 && stride % elements == 0);
  };
  if (given.channel_stride == 1 && suits(given.batch, given.sample_stride) && suits(given.sizes[0], given.strides[0]) &&
      suits(given.sizes[1], given.strides[1]) && suits(given.sizes[2], given.strides[2])) {
    return {given, given};
  }
  const std::array<int64_t, 5> shape{given.batch, round_up(given.channels, elements), given.sizes[0], given.sizes[1],
                                     given.sizes[2]};
  return {given, volume_of(shape, channels_last_strides(shape), 1), true};
}

bool reads_alike(const GemmAxis& axis) {
  return std::all_of(axis.phases.begin(), axis.phases.begin() + axis.stride, [&](const Phase& phase) {
    return phase.taps == axis.phases[0].taps && phase.lead == axis.phases[0].lead;
  });
}

int run_of(const TmaLayout& layout) {
  const Volume& result = layout.other.given;
  if (layout.is_weight()) {
    return 2;
  }
  if (!layout.has_channels_last()) {
    return result.strides[2] == 1 && (layout.merged.columns.value() | result.sizes[2]) % 2 == 0 ? 2 : 1;
  }
  const int most = kVectorBytes / bytes_of(layout.dtype);
  return result.channels % most == 0 ? most : 2 - result.channels % 2;
}

std::optional<TmaLayout> describe_tma(const Job& job, const Target& target) {
  const std::optional<HaloLayout> halo = target.is_hopper() ? describe(job, target) : std::nullopt;
  const auto is_small = [](const Volume& volume) {
    return int64_t{volume.channels + 8} * volume.sizes[0] * volume.sizes[1] * volume.sizes[2] <= kMaxCount;
  };
  // wgmma can read only 16-bit operands across K.
  if (!halo || job.problem.groups > 1 || halo->parts > 1 || halo->phases > kMaxAllPhases ||
      job.result_dtype != halo->dtype || (job.result == Result::kWeightGradient && halo->dtype == DType::kFloat32) ||
      !is_small(halo->boxes.source) || !is_small(halo->other) ||
      int64_t{halo->boxes.source.channels + 256} * (halo->other.channels + 256) * halo->taps() > kMaxCount) {
    return std::nullopt;
  }
  TmaLayout layout{.result = job.result,
                   .dtype = halo->dtype,
                   .result_dtype = job.result_dtype,
                   .axes = halo->axes,
                   .steps = halo->boxes.steps,
                   .source = operand_of(halo->boxes.source, halo->dtype),
                   .other = {halo->other, halo->other},
                   .result_elements = halo->result_elements,
                   .blocks = Divisor(ceil_div(halo->boxes.source.channels * bytes_of(halo->dtype), kBlockBytes)),
                   .channels = Divisor(halo->other.channels)};
  if (layout.is_weight()) {
    layout.other = operand_of(halo->other, halo->dtype);
  }
  const auto& [depth, height, width] = layout.axes;
  const auto merged = [](const GemmAxis& axis) { return Divisor(reads_alike(axis) ? axis.stride : 1); };
  const auto passes = [](const GemmAxis& axis) { return Divisor(reads_alike(axis) ? 1 : axis.stride); };
  layout.cells = {halo->other.batch, Divisor(depth.cells), Divisor(height.cells), Divisor(width.cells)};
  layout.merged = {1, merged(depth), merged(height), merged(width)};
  layout.passes = {1, passes(depth), passes(height), passes(width)};
  for (int pass = 0; pass < layout.passes.count(); ++pass) {
    const Place phase = layout.passes.at(pass);
    layout.first_taps[pass + 1] = layout.first_taps[pass] + depth.phases[phase.plane].taps *
                                                                height.phases[phase.row].taps *
                                                                width.phases[phase.column].taps;
  }
  layout.run = run_of(layout);
  return std::ranges::all_of(im2col_of(layout, nullptr, 1).axes, &Im2colAxis::fits) ? std::optional(layout)
                                                                                    : std::nullopt;
}

}  // namespace

Im2col im2col_of(const TmaLayout& layout, const void* start, int rows) {
  const Volume& source = layout.source.read;
  Im2col tensor{start, layout.dtype, source.batch, source.sample_stride, source.channels, {}, rows};
  for (size_t i = 0; i < tensor.axes.size(); ++i) {
    const GemmAxis& axis = layout.axes[i];
    tensor.axes[i] = {source.sizes[i], source.strides[i], axis.cells, axis.origin, layout.steps[i], axis.reach};
  }
  return tensor;
}

void for_each_tma_layout(const Job& job, const Target& target, const std::function<void(const TmaLayout&)>& visit) {
  // The tensor cores round toward zero, so no sum may be too long.
  constexpr int kMaxBlocks = 1024;
  constexpr int kLeastSharedBytes = 208 * 1024;
  const std::optional<TmaLayout> shared = describe_tma(job, target);
  if (!shared || target.shared_bytes_per_block < kLeastSharedBytes) {
    return;
  }
  TmaLayout layout = *shared;
  const int blocks = layout.blocks_of(0);
  for (layout.tile = 0; layout.tile < (layout.is_weight() ? 2 : std::ssize(kTmaTiles)); ++layout.tile) {
    const Volume& result = layout.other.given;
    const int passes = kTmaTiles[layout.tile].passes;
    if (passes > 1 && (result.strides[2] != 1 || (layout.passes.columns.value() | result.sizes[2]) % 2 != 0)) {
      continue;
    }
    layout.pass_tiles = layout.passes.count() / passes;
    layout.row_tiles = ceil_div(layout.rows(), kTmaTiles[layout.tile].rows);
    layout.column_tiles = Divisor(ceil_div(layout.columns(), kTmaTiles[layout.tile].columns));
    layout.splits = Divisor(1);
    const int64_t tiles = layout.items();
    int last = 0;
    for (const int quarter_waves : {0, 1, 2, 4, 8, 12}) {
      const auto wanted = static_cast<int>(int64_t{quarter_waves} * target.multiprocessors / 4 / tiles);
      if (const int splits = std::max({std::min(wanted, blocks), ceil_div(blocks, kMaxBlocks), 1});
          splits > last && splits * tiles <= kMaxCount) {
        last = splits;
        layout.splits = Divisor(splits);
        visit(layout);
      }
    }
  }
}

// The constants are cycles, and microseconds a megabyte, fitted as those of the halo paths.
double microseconds_of(const TmaLayout& layout, const Target& target) {
  constexpr double kCyclesPerMicrosecond = 1755;
  constexpr double kMega = 1e6;
  const auto real = [](auto value) { return static_cast<double>(value); };
  const auto megabytes = [&](const Volume& volume) { return real(volume.bytes(layout.dtype)) / kMega; };
  const auto [rows, columns, passes] = kTmaTiles[layout.tile];
  const double blocks = real(layout.is_weight() ? layout.blocks_of(0) : layout.first_block_of(1, 0)) /
                        layout.pass_tiles / layout.splits.value();
  const double busy = std::min(real(layout.items()) / target.multiprocessors, 1.0);
  const double block = std::max(0.03 * rows * columns, (3.9 * rows + 2.6 * columns) * (0.6 + 0.4 * busy));
  // Stores that leave gaps cost most in a result that L2 cannot hold.
  const bool leaves_gaps = !layout.has_channels_last() && layout.passes.columns.value() > passes;
  const double gaps = megabytes(layout.other.given) > 40 ? 1.2 : 0.22;
  const double store = 380 + rows * columns * passes * (0.11 + (leaves_gaps ? gaps : 0));
  const double cycles = real(ceil_div<int64_t>(layout.items(), target.multiprocessors)) * (blocks * block + store);
  const double traffic = 0.34 * (megabytes(layout.source.given) + megabytes(layout.other.given));
  const double copies = real(copy_bytes_of(layout.source, layout.dtype) + copy_bytes_of(layout.other, layout.dtype));
  const double summing =
      layout.has_parts() ? 1.4 + 2.3 * real(layout.part_elements()) * layout.splits.value() / kMega : 0;
  return (layout.other.is_copied ? 4 : 2) + std::max(cycles / kCyclesPerMicrosecond, traffic) + 0.82 * copies / kMega +
         1.1 * real(packed_bytes_of(layout)) / kMega + summing;
}

std::optional<TmaLayout> plan_tma(const Job& job, const Target& target) {
  return fastest_layout<TmaLayout>(job, target, for_each_tma_layout);
}

int64_t copy_bytes_of(const TmaOperand& operand, DType dtype) {
  return operand.is_copied ? operand.read.bytes(dtype) : 0;
}

int64_t packed_bytes_of(const TmaLayout& layout) {
  return layout.is_weight()
             ? 0
             : layout.first_block_of(layout.column_tiles.value(), 0) * kTmaTiles[layout.tile].columns * kBlockBytes;
}

bool can_run_tma(const TmaLayout& layout, const HaloBuffers& buffers) {
  const auto is_aligned = [](const void* start) { return reinterpret_cast<uintptr_t>(start) % kVectorBytes == 0; };
  return (layout.source.is_copied || is_aligned(buffers.source)) &&
         (layout.other.is_copied || is_aligned(layout.is_weight() ? buffers.factor : buffers.result));
}

}  // namespace assay::kernels::conv_transpose3d
