// A block makes one tile of outputs, and each warp holds a part of it in registers. Inputs and weights arrive as
// float32 in a ring of shared memory, in slices of 16 terms, whose rows of 64 bytes need no padding. Warps round or
// split them as they read them. Blocks that share inputs are neighbours, and so meet in L2.
#include <algorithm>

#include "assay/kernels/common/copies.cuh"
#include "assay/kernels/common/divisor.hpp"
#include "assay/kernels/common/launch.cuh"
#include "assay/kernels/common/mma.cuh"
#include "assay/kernels/common/projection.hpp"

namespace assay::kernels {
namespace {

constexpr int kSliceTerms = 16;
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
  static constexpr int kSliceFloats = (kRows + kColumns) * kSliceTerms;
};

#ifndef X_TILE1
#define X_TILE1 2, 4, 64, 32, 2
#define X_TILE2 2, 2, 64, 32, 3
#endif
using RoundedTiling = Tiling<X_TILE1>;
using SplitTiling = Tiling<X_TILE2>;
/// For problems that would leave multiprocessors without a tile.
using SmallTiling = Tiling<2, 2, 16, 16, 4>;

struct Work {
  Projections projections;
  Divisor column_tiles;
  Divisor count;
  bool aligned_operands;
  bool aligned_outputs;
};

template <typename Tile, int Parts>
class WarpTile {
 public:
  __device__ void add_slice(const float* slice) {
    const float* inputs = slice + (first_row() + lane_group()) * kSliceTerms + 4 * lane_member();
    // Columns are dealt to two products so that a lane ends up with four neighbours.
    const int column = first_column() + lane_group() / 2 * 4 + lane_group() % 2;
    const float* weights = slice + (Tile::kRows + column) * kSliceTerms + 4 * lane_member();
    const auto four = [](const float* start, int row) {
      return *reinterpret_cast<const float4*>(start + row * kSliceTerms);
    };
    RightFragment<Parts> right[kAcross][2];
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      split_right<Parts>(four(weights, j / 2 * 16 + j % 2 * 2), right[j]);
    }
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      LeftFragment<Parts> left[2];
      split_left<Parts>(four(inputs, i * kMmaRows), four(inputs, i * kMmaRows + 8), left);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        float chain[4] = {};
        multiply_add(Parts == 1 ? sums_[i][j] : chain, left[0], right[j][0]);
        multiply_add(Parts == 1 ? sums_[i][j] : chain, left[1], right[j][1]);
        if constexpr (Parts == 2) {
#pragma unroll
          for (int k = 0; k < 4; ++k) {
            sums_[i][j][k] += chain[k];
          }
        }
      }
    }
  }

  /// All arguments count from the block's first row and column.
  __device__ void store(float* outputs, int64_t pitch, const float* bias, int rows, int columns, bool aligned) const {
#pragma unroll
    for (int j = 0; j < kAcross; j += 2) {
      const int column = first_column() + j * kMmaColumns + 4 * lane_member();
      const float4 add = load_four(bias + column, bias == nullptr ? 0 : columns - column, false);
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i) {
        const int row = first_row() + 8 * i + lane_group();
        const float* first = sums_[i / 2][j] + i % 2 * 2;
        const float* second = sums_[i / 2][j + 1] + i % 2 * 2;
        store_four(outputs + row * pitch + column,
                   {first[0] + add.x, first[1] + add.y, second[0] + add.z, second[1] + add.w},
                   row < rows ? columns - column : 0, aligned);
      }
    }
  }

 private:
  static constexpr int kDown = Tile::kWarpRows / kMmaRows;
  static constexpr int kAcross = Tile::kWarpColumns / kMmaColumns;

  __device__ static int warp() { return static_cast<int>(threadIdx.x) / kWarpThreads; }
  __device__ static int first_row() { return warp() / Tile::kWarpsAcross * Tile::kWarpRows; }
  __device__ static int first_column() { return warp() % Tile::kWarpsAcross * Tile::kWarpColumns; }

  float sums_[kDown][kAcross][4] = {};
};

template <typename Tile, int Floats>
__device__ void start_stage_copy(float* stage, MatrixPart inputs, MatrixPart weights, int first_term) {
#pragma unroll
  for (int slice = 0; slice < kStageSlices; ++slice) {
    const auto from_term = [term = first_term + slice * kSliceTerms](const MatrixPart& part) {
      return MatrixPart{part.start + term, part.pitch, part.rows, part.columns - term};
    };
    float* target = stage + slice * Tile::kSliceFloats;
    start_tile_copy<Tile::kRows, kSliceTerms, kSliceTerms, Tile::kThreads, Floats>(target, from_term(inputs));
    start_tile_copy<Tile::kColumns, kSliceTerms, kSliceTerms, Tile::kThreads, Floats>(
        target + Tile::kRows * kSliceTerms, from_term(weights));
  }
}

template <typename Tile, int Parts>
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

  WarpTile<Tile, Parts> tile;
  int filled = 0;
#pragma unroll 1
  for (int term = (1 - kStages) * kStageTerms; term < terms; term += kStageTerms) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    float* stage = ring + filled * kStageSlices * Tile::kSliceFloats;
    if (const int ahead = term + (kStages - 1) * kStageTerms; ahead < terms && work.aligned_operands) {
      start_stage_copy<Tile, 4>(stage, inputs, weights, ahead);
    } else if (ahead < terms) {
      start_stage_copy<Tile, 1>(stage, inputs, weights, ahead);
    }
    commit_copies();
    filled = filled + 1 == kStages ? 0 : filled + 1;
    if (term >= 0) {
#pragma unroll
      for (int slice = 0; slice < kStageSlices; ++slice) {
        tile.add_slice(ring + (filled * kStageSlices + slice) * Tile::kSliceFloats);
      }
    }
  }
  float* outputs = projection.outputs + first_row * projection.output_pitch + first_column;
  const float* bias = projection.linear.bias == nullptr ? nullptr : projection.linear.bias + first_column;
  if (work.aligned_outputs) {
    tile.store(outputs, projection.output_pitch, bias, inputs.rows, weights.rows, true);
  } else {
    tile.store(outputs, projection.output_pitch, bias, inputs.rows, weights.rows, false);
  }
}

template <typename Tile>
int64_t tile_count(int64_t rows, int64_t columns) {
  return ceil_div<int64_t>(rows, Tile::kRows) * ceil_div<int64_t>(columns, Tile::kColumns);
}

template <typename Tile, int Parts>
void launch_tiles(const Projections& all, int64_t rows, const Target& target, cudaStream_t stream) {
  Work work{all, Divisor(ceil_div(all.row_outputs, Tile::kColumns)), Divisor(all.count), true, true};
  for (int i = 0; i < all.count; ++i) {
    const Projection& one = all.each[i];
    work.aligned_operands &=
        is_vector_aligned(one.inputs, one.input_pitch) && is_vector_aligned(one.linear.weight, all.row_inputs);
    work.aligned_outputs &= is_vector_aligned(one.outputs, one.output_pitch | all.row_outputs);
  }
  const Grid grid{
      .blocks = dim3(all.count * tile_count<Tile>(rows, all.row_outputs)),
      .threads = Tile::kThreads,
      .shared_bytes = kStages * kStageSlices * Tile::kSliceFloats * int{sizeof(float)},
      .overlaps = all.overlaps,
  };
  launch(projection_kernel<Tile, Parts>, grid, target, stream, work);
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
