// The implicit GEMM's shared storage and its persistent tile scheduler: the order of tiles, passes and stages that
// producers and consumers both follow.
#pragma once

#include "assay/kernels/common/sm80/warp.cuh"
#include "assay/kernels/common/sm90/mbarrier.cuh"
#include "assay/kernels/common/sm90/pipeline.cuh"
#include "assay/kernels/conv_transpose3d/layout.hpp"

namespace assay::kernels::conv_transpose3d {

#ifdef ASSAY_HOPPER

/// The start of dynamic shared memory. The stages follow it.
struct SharedStorage {
  uint64_t full_barrier[kMaxStages];
  uint64_t empty_barrier[kMaxStages];
  /// The epilogue's own. What a kernel writes here before run_gemm, all threads see after it has begun.
  alignas(kVectorBytes) float scratch[(kHeaderBytes - 2 * kMaxStages * sizeof(uint64_t)) / sizeof(float)];
};

__device__ inline SharedStorage& shared_storage() {
  extern __shared__ __align__(128) float4 gemm_shared[];
  return *reinterpret_cast<SharedStorage*>(gemm_shared);
}

/// A position as a cell. Rows and columns beyond the axes' cells are padding.
struct Cell {
  int sample;
  int plane;
  int row;
  int column;

  __device__ static Cell at(const GemmLayout& layout, int position) {
    const auto [rows, column] = layout.row_pitch.divide(position);
    const auto [planes, row] = layout.plane_rows.divide(rows);
    const auto [sample, plane] = layout.sample_planes.divide(planes);
    return {sample, plane, row, column};
  }
};

struct Tile {
  int first_position;
  int group;
  int first_channel;  ///< Within the group.
  int weights;        ///< Which set of packed weights.
  int first_plane;    ///< Bounds on the planes of its cells, so that taps which find only zeros are skipped.
  int last_plane;
  bool is_lead_in = false;  ///< It only adds to the outputs of the tiles after it.
};

/// The phases of one pass; along width, the first of them.
struct Pass {
  int depth;
  int height;
  int width;
};

/// The part of K that one stage holds.
struct Stage {
  int depth_tap;
  int first_row;  ///< Among the phase's height taps.
  int rows;
  int first_chunk;
};

/// The shared memory of the stage that `state` is at.
__device__ inline float4* stage_buffer(const GemmLayout& layout, const PipelineState& state) {
  return reinterpret_cast<float4*>(&shared_storage() + 1) + state.index * layout.stage_vectors;
}

class GemmSchedule {
 protected:
  /// The numbers are compile-time constants of the kernel, and fold away.
  __device__ GemmSchedule(const GemmLayout& layout, int group_positions, int width_phases, bool marches = false)
      : layout_(layout),
        tile_positions_(kConsumerGroups * group_positions),
        width_phases_(width_phases),
        marches_(marches) {}

  template <typename Body>
  __device__ void for_each_tile(const Body& body) const {
    if (marches_) {
      return march(body);
    }
    for (auto index = static_cast<int>(blockIdx.x); index < layout_.tiles; index += static_cast<int>(gridDim.x)) {
      const auto [run, weights] = layout_.weight_sets.divide(index);
      const auto [group, channel_tile] = layout_.channel_tiles.divide(weights);
      const Cell first = Cell::at(layout_, run * tile_positions_);
      const Cell last = Cell::at(layout_, (run + 1) * tile_positions_ - 1);
      const bool one_sample = first.sample == last.sample || first.sample + 1 == layout_.batch;
      body(Tile{run * tile_positions_, group, channel_tile * kTileChannels, weights, one_sample ? first.plane : 0,
                first.sample == last.sample ? last.plane : layout_.depth.cells});
    }
  }

  /// The order of the planes path, whose samples are input planes. A block takes consecutive tiles, with samples
  /// counting fastest. It first repeats the halo: up to two earlier tiles that add to its own outputs. The tiles past
  /// the last sample have no stages, and only drain the accumulators.
  template <typename Body>
  __device__ void march(const Body& body) const {
    const auto first_of = [&](unsigned block) { return static_cast<int>(uint64_t{block} * layout_.tiles / gridDim.x); };
    const int first = first_of(blockIdx.x);
    const int end = first_of(blockIdx.x + 1);
    for (int index = first - min(layout_.samples.divide(first).remainder, kStackedTaps - 1); index < end; ++index) {
      const auto [column, sample] = layout_.samples.divide(index);
      const auto [run, group] = layout_.weight_sets.divide(column);
      const int last_plane = sample < layout_.batch ? 0 : -1;
      body(Tile{sample * layout_.sample_positions.value() + run * tile_positions_, group, 0, group, 0, last_plane,
                index < first});
    }
  }

  template <typename Body>
  __device__ void for_each_pass(const Body& body) const {
    for (int depth = 0; depth < layout_.depth.stride; ++depth) {
      for (int height = 0; height < layout_.height.stride; ++height) {
        for (int width = 0; width < (width_phases_ == 1 ? layout_.width.stride : 1); ++width) {
          body(Pass{depth, height, width});
        }
      }
    }
  }

  [[nodiscard]] __device__ int width_taps(const Pass& pass) const {
    return width_phases_ == 1 ? layout_.width.phases[pass.width].taps : layout_.width.kernel;
  }

  template <typename Body>
  __device__ void for_each_stage(const Tile& tile, const Pass& pass, const Body& body) const {
    const int depth_taps = width_taps(pass) == 0 ? 0 : layout_.depth.phases[pass.depth].taps;
    const int height_taps = layout_.height.phases[pass.height].taps;
    const int stage_chunks = 1 << layout_.stage_chunk_shift;
    int shift = layout_.depth.phases[pass.depth].lead;
    for (int tap = 0; tap < depth_taps; ++tap, shift -= layout_.depth.input_step) {
      if (tile.last_plane + shift < 0 || tile.first_plane + shift >= layout_.depth.size) {
        continue;
      }
      for (int row = 0; row < height_taps; row += layout_.stage_rows) {
        for (int chunk = 0; chunk < layout_.chunks; chunk += stage_chunks) {
          body(Stage{tap, row, min(layout_.stage_rows, height_taps - row), chunk});
        }
      }
    }
  }

  /// A consumer warp has read this stage, and arrives at its empty barrier. A negative index stands for no stage.
  __device__ static void release(int index) {
    if (threadIdx.x % kWarpSize == 0 && index >= 0) {
      cuda::ptx::mbarrier_arrive(&shared_storage().empty_barrier[index]);
    }
  }

  /// Positions from one height tap's inputs to the next.
  [[nodiscard]] __device__ int row_shift() const { return layout_.height.input_step * layout_.row_pitch.value(); }

  /// The chunk of an index that counts chunks fastest.
  [[nodiscard]] __device__ int chunk_of(int index) const { return index & ((1 << layout_.stage_chunk_shift) - 1); }

  const GemmLayout& layout_;
  int tile_positions_;
  int width_phases_;
  bool marches_;
};

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels::conv_transpose3d
