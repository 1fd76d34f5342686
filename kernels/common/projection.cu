// A block makes one tile of outputs, and each warp holds a part of it in registers. Inputs and weights arrive as
// float32 in a ring of shared memory, 32 terms a stage, which is a line of L2. Odd rows swap their
// halves, so that two rows' loads take different banks. Warps round or split the operands as they read them.
// Blocks that share inputs are neighbours, and so meet in L2.
#include <algorithm>

#include "assay/kernels/common/divisor.hpp"
#include "assay/kernels/common/launch.cuh"
#include "assay/kernels/common/projection.hpp"
#include "assay/kernels/common/warp_tile.cuh"

namespace assay::kernels {
namespace {

constexpr int kStageSlices = 2;
constexpr int kStageTerms = kStageSlices * kSliceTerms;
constexpr int kStages = 3;

template <int WarpsDown, int WarpsAcross, int WarpRows, int WarpColumns, int ResidentBlocks>
struct Tiling {
  static constexpr int kWarpsAcross = WarpsAcross;
  static constexpr int kThreads = WarpsDown * WarpsAcross * kWarpThreads;
  static constexpr int kResidentBlocks = ResidentBlocks;
  static constexpr int kWarpRows = WarpRows;
  static constexpr int kWarpColumns = WarpColumns;
  static constexpr int kRows = WarpsDown * WarpRows;
  static constexpr int kColumns = WarpsAcross * WarpColumns;
  static constexpr int kStageFloats = (kRows + kColumns) * kStageTerms;
};

using RoundedTiling = Tiling<2, 2, 64, 64, 2>;
using SplitTiling = Tiling<2, 2, 64, 32, 3>;
/// For problems that would leave multiprocessors without a tile.
using SmallTiling = Tiling<2, 2, 16, 16, 4>;

struct Work {
  Projections projections;
  Divisor column_tiles;
  Divisor count;
};

/// `Floats` are copied at once: 4 if all rows are aligned, else 1.
template <typename Tile, int Rows, int Floats>
__device__ void start_stage_copy(float* target, const MatrixPart& matrix, int first_term) {
  start_tile_copy<Rows, kStageTerms, kStageTerms, Tile::kThreads, Floats, kSliceTerms>(
      target, {matrix.start + first_term, matrix.pitch, matrix.rows, matrix.columns - first_term});
}

template <typename Tile, int Parts, int Floats>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kResidentBlocks)
    projection_kernel(const __grid_constant__ Work work) {
  extern __shared__ __align__(128) float ring[];
  admit_next_kernel();
  const auto [rest, column_tile] = work.column_tiles.divide(static_cast<int>(blockIdx.x));
  const auto [row_tile, which] = work.count.divide(rest);
  const Projection& projection = work.projections.each[which];
  const int terms = work.projections.row_inputs;
  const int64_t first_row = int64_t{row_tile} * Tile::kRows;
  const int first_column = column_tile * Tile::kColumns;
  const MatrixPart inputs{projection.inputs + first_row * projection.input_pitch, projection.input_pitch,
                          static_cast<int>(projection.rows - first_row), terms};
  const MatrixPart weights{projection.linear.weight + int64_t{first_column} * terms, terms,
                           work.projections.row_outputs - first_column, terms};
  await_earlier_kernel();
  if (inputs.rows <= 0) {
    return;
  }

  const int warp_row = static_cast<int>(threadIdx.x) / kWarpThreads / Tile::kWarpsAcross * Tile::kWarpRows;
  const int warp_column = static_cast<int>(threadIdx.x) / kWarpThreads % Tile::kWarpsAcross * Tile::kWarpColumns;
  WarpTile<Tile::kWarpRows, Tile::kWarpColumns, kStageTerms, Parts> tile;
  int filled = 0;
#pragma unroll 1
  for (int term = (1 - kStages) * kStageTerms; term < terms; term += kStageTerms) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    if (const int ahead = term + (kStages - 1) * kStageTerms; ahead < terms) {
      float* stage = ring + filled * Tile::kStageFloats;
      start_stage_copy<Tile, Tile::kRows, Floats>(stage, inputs, ahead);
      start_stage_copy<Tile, Tile::kColumns, Floats>(stage + Tile::kRows * kStageTerms, weights, ahead);
    }
    commit_copies();
    filled = filled + 1 == kStages ? 0 : filled + 1;
    if (term >= 0) {
#pragma unroll
      for (int slice = 0; slice < kStageSlices; ++slice) {
        const float* start = ring + filled * Tile::kStageFloats + (slice ^ lane_group() % 2) * kSliceTerms;
        tile.add_slice(start + warp_row * kStageTerms, start + (Tile::kRows + warp_column) * kStageTerms);
      }
    }
  }
  const int column = first_column + warp_column;
  tile.store(projection.outputs + (first_row + warp_row) * projection.output_pitch + column, projection.output_pitch,
             projection.linear.bias == nullptr ? nullptr : projection.linear.bias + column, inputs.rows - warp_row,
             weights.rows - warp_column, Floats == 4);
}

template <typename Tile>
int64_t tile_count(int64_t rows, int64_t columns) {
  return ceil_div<int64_t>(rows, Tile::kRows) * ceil_div<int64_t>(columns, Tile::kColumns);
}

template <typename Tile, int Parts>
void launch_tiles(const Projections& all, int64_t rows, const Target& target, cudaStream_t stream) {
  const bool aligned = std::ranges::all_of(all.each, [&all](const Projection& one) {
    return is_vector_aligned(one.inputs, one.input_pitch) && is_vector_aligned(one.linear.weight, all.row_inputs) &&
           is_vector_aligned(one.outputs, one.output_pitch | all.row_outputs);
  });
  const Grid grid{
      .blocks = dim3(all.count * tile_count<Tile>(rows, all.row_outputs)),
      .threads = Tile::kThreads,
      .shared_bytes = kStages * Tile::kStageFloats * int{sizeof(float)},
      .overlaps = all.overlaps,
  };
  launch(aligned ? projection_kernel<Tile, Parts, 4> : projection_kernel<Tile, Parts, 1>, grid, target, stream,
         Work{all, Divisor(ceil_div(all.row_outputs, Tile::kColumns)), Divisor(all.count)});
}

template <typename Tile, int Parts>
void choose_tiles(const Projections& all, const Target& target, cudaStream_t stream) {
  const int64_t rows = std::ranges::max(all.each, {}, &Projection::rows).rows;
  if (all.count * tile_count<Tile>(rows, all.row_outputs) < target.multiprocessors) {
    launch_tiles<SmallTiling, Parts>(all, rows, target, stream);
  } else {
    launch_tiles<Tile, Parts>(all, rows, target, stream);
  }
}

}  // namespace

bool can_project(const Target& target, int64_t rows, int64_t row_inputs, int64_t row_outputs) {
  constexpr int64_t kMost = int64_t{1} << 30;
  return target.architecture >= 80 && std::max({rows, row_inputs, row_outputs}) <= kMost &&
         tile_count<SplitTiling>(rows, row_outputs) <= kMost / 4;
}

void project(const Projections& projections, const Target& target, cudaStream_t stream) {
  if (projections.accuracy == Accuracy::kFp32) {
    choose_tiles<SplitTiling, 2>(projections, target, stream);
  } else {
    choose_tiles<RoundedTiling, 1>(projections, target, stream);
  }
}

}  // namespace assay::kernels
