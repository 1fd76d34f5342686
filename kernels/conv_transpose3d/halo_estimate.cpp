// Picks a job's layout, by an estimate of each one's time.
#include <algorithm>
#include <cmath>

#include "assay/kernels/conv_transpose3d/fastest_layout.hpp"
#include "assay/kernels/conv_transpose3d/halo_layout.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

/// The pieces of cache lines in so many rows of contiguous bytes.
double lines_in(double rows, double bytes) { return rows * (bytes + 96) / 128; }

double lines_of(const Volume& volume, double places, int length, int channels, DType dtype) {
  const double size = bytes_of(dtype);
  if (volume.channel_stride == 1) {
    return channels == volume.strides[2] ? lines_in(places / length, length * channels * size)
                                         : lines_in(places, channels * size);
  }
  return lines_in(places / length * channels, std::min(length, volume.sizes[2]) * size);
}

}  // namespace

double bank_conflicts_of(const Boxes& boxes) {
  constexpr int kRows = 8;
  const Boxes unpitched{.cells = boxes.cells, .box = boxes.box, .steps = boxes.steps, .first_odd = boxes.first_odd};
  const int loads = std::min(ceil_div(boxes.cells.count(), kRows), kRows);
  int cycles = 0;
  for (int load = 0; load < loads; ++load) {
    std::array<int, kRows> banks{};
    for (int cell = load * kRows; cell < std::min((load + 1) * kRows, boxes.cells.count()); ++cell) {
      ++banks[unpitched.offset_of_cell(cell) % kRows];
    }
    cycles += std::ranges::max(banks);
  }
  return static_cast<double>(cycles) / loads;
}

BlockWork work_of(const HaloLayout& layout) {
  const Boxes& boxes = layout.boxes;
  const int chunks = boxes.chunks.value();
  BlockWork work;
  if (layout.result == Result::kWeightGradient) {
    work.boxes = ceil_div(boxes.tiles.count(), layout.splits.value());
    work.steps = work.boxes * ceil_div(boxes.cells.count(), 2 * layout.chunk_elements());
    work.slabs = work.boxes * layout.tile_slabs();
    work.flushes = 1;
    work.stored_elements = layout.columns * layout.threads();
    work.stored_lines = work.stored_elements / std::min(layout.runs.value() > 1 ? layout.run_length.value() : 32, 32);
  } else {
    const double stages = ceil_div(layout.stages.value(), layout.splits.value());
    const double phases = layout.run_length.value();
    const int together = layout.staging.phases.value();
    work.boxes = stages * (layout.staging.start > 0 && stages == 1 ? 1 : phases);
    work.steps = stages * phases * layout.taps() / layout.phases * chunks / 2;
    work.slabs = stages * phases * layout.first_slabs[layout.phases] / layout.phases;
    work.flushes = phases / together;
    work.stored_elements = phases * layout.columns * layout.threads();
    const int spread = layout.staging.channel_pitch == 1 ? 1 : layout.axes[2].stride;
    work.stored_lines =
        work.flushes * lines_of(layout.other, boxes.cells.count() * spread, boxes.cells.columns.value() * spread,
                                std::min(layout.columns, layout.other.channels), layout.stored_dtype);
  }
  work.box_chunks = work.boxes * boxes.box.count() * chunks;
  work.box_lines =
      work.boxes * lines_of(boxes.source, boxes.box.count(), boxes.box.columns.value(),
                            std::min(chunks * layout.chunk_elements(), boxes.source.channels), layout.dtype);
  return work;
}

// The constants are cycles, fitted to the times of every layout of a sweep of layers on an H100.
// Only the order of two layouts' estimates matters.
double microseconds_of(const HaloLayout& layout, const Target& target) {
  constexpr double kCyclesPerMicrosecond = 1755;
  constexpr double kMega = 1e6;
  const BlockWork work = work_of(layout);
  const double products = work.steps * layout.warpgroups * (layout.uses_wgmma ? 1 : 1.5) *
                          (30 * layout.boxes.bank_conflicts + layout.columns * (layout.parts == 2 ? 6.1 : 0.93));
  const std::array per_chunk{0.44, 0.40, 0.64};
  const double loads = work.box_chunks * per_chunk[static_cast<size_t>(layout.boxes.access)] + work.box_lines * 0.39 +
                       work.slabs * layout.columns * 1.2;
  const double stores = work.stored_elements * (0.16 + 0.094 / layout.staging.vector) + work.stored_lines * 2.4;
  // Loads of half a sector, and stores that leave gaps in a result that L2 cannot hold.
  const bool loads_halves =
      layout.boxes.access == Access::kChunks && layout.boxes.chunks.value() == 1 && layout.stages.value() > 1;
  const bool leaves_gaps = layout.result == Result::kOutput && layout.staging.channel_pitch != 1 &&
                           layout.staging.phases.value() < layout.axes[2].stride &&
                           static_cast<double>(layout.result_elements * bytes_of(layout.stored_dtype)) > 100 * kMega;
  const double waste = (loads_halves ? work.box_chunks * 0.6 : 0) + (leaves_gaps ? work.stored_elements * 0.12 : 0);
  const double busy = products + loads + stores + waste;
  const double waiting = 310 + work.slabs * 780 + work.steps * 24 + work.boxes * 2700 + work.flushes * 1900 +
                         (layout.boxes.access == Access::kChunks ? 0 : work.box_chunks / layout.threads() * 110);
  const int resident =
      std::clamp((target.shared_bytes_per_block + 1024) / (layout.shared_bytes + 1024), 1, layout.resident_blocks());
  const auto each = static_cast<double>(ceil_div<int64_t>(layout.blocks(), target.multiprocessors));
  const double cycles = std::hypot(each * busy, std::ceil(each / resident) * (waiting + busy / 2));

  const double repacking = layout.repacked ? 2.5 + 0.83 * static_cast<double>(layout.source_bytes()) / kMega : 0;
  const int64_t packed_chunks = layout.set_slabs() * layout.groups * layout.column_tiles.value() * layout.slab_size();
  const double packing = (layout.reads_input ? 0.1 : 0.92) * 16 * static_cast<double>(packed_chunks) / kMega;
  const double summing =
      layout.splits.value() > 1 ? 3.7 + static_cast<double>(layout.result_elements) * layout.splits.value() / kMega : 0;
  return cycles / kCyclesPerMicrosecond + repacking + packing + summing;
}

std::optional<HaloLayout> plan_halo(const Job& job, const Target& target) {
  return fastest_layout<HaloLayout>(job, target, for_each_halo_layout);
}

}  // namespace assay::kernels::conv_transpose3d
