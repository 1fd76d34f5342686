// The grid path's forward kernel for large batches, in which a block has several tiles.
//
// Blocks, weights and messages are those of grid.cuh. But here K is not split: a warp owns eight units of one tile at a
// time, and never meets another warp. A lane's accumulators are all the gates of two units in two samples.
#pragma once

#include "assay/kernels/lstm/grid.cuh"

namespace assay::kernels::lstm::recurrent {

inline constexpr int kOwnUnits = 8;

/// `T` is the problem's type. All weights are resident. With a `Width` of 2, a lane's two units are one cell.
template <typename T, int Width>
class GridWarp {
  static constexpr int kBatch = 3;  ///< Chunks in flight.

 public:
  __device__ explicit GridWarp(const GridParams& params)
      : params_(params),
        direction_(params.first_direction + static_cast<int>(blockIdx.y)),
        block_(static_cast<int>(blockIdx.x % params.unit_blocks)),
        first_(warp() % (params.units / kOwnUnits) * kOwnUnits) {}

  __device__ void run() const {
    const int vectors = params_.chunks * params_.columns() * 4;
    const uint4* weights = params_.weights + int64_t{direction_ * params_.unit_blocks + block_} * vectors;
    for (auto i = static_cast<int>(threadIdx.x); i < vectors; i += 2 * kRoleThreads) {
      cp_async_16(resident() + i, weights + i);
    }
    cp_async_commit_group();
    if (const auto own = static_cast<int>(threadIdx.x); own < params_.units) {
      const int unit = block_ * params_.units + own;
      constants()[own].biases = biases_of(params_.work, direction_, unit);
      constants()[own].descales =
          reinterpret_cast<const Four*>(params_.descales)[direction_ * params_.unit_blocks * params_.units + unit];
    }
    cp_async_wait_group<0>();
    __syncthreads();
    const int tile_warps = params_.units / kOwnUnits;
    const int first_tile = static_cast<int>(blockIdx.x / params_.unit_blocks) + warp() / tile_warps * params_.groups;
    for (int turn = 0; turn < static_cast<int>(params_.work.problem.steps); ++turn) {
      for (int tile = first_tile; tile < params_.tiles; tile += 2 * kGridWarps / tile_warps * params_.groups) {
        take(turn, tile, std::make_integer_sequence<int, 4 / Width>());
      }
    }
  }

 private:
  struct alignas(16) Constants {
    Four biases;
    Four descales;
  };

  __device__ static int warp() { return __shfl_sync(~0U, static_cast<int>(threadIdx.x / kWarpSize), 0); }
  __device__ static Constants* constants() { return dynamic_shared<Constants>(); }
  [[nodiscard]] __device__ uint4* resident() const { return reinterpret_cast<uint4*>(constants() + params_.units); }

  template <int... Cell>
  __device__ void take(int turn, int tile, std::integer_sequence<int, Cell...> /*cells*/) const {
    const int own = first_ + 2 * thread_in_group();
    const int unit = block_ * params_.units + own;
    // By the half of the tile, and then by unit.
    ForwardCell<T, Width> cells[] = {
        {params_.work, direction_, turn, tile * kMmaM + Cell * Width / 2 * 8 + group_id(), unit + Cell * Width % 2}...};
    float acc[2][2][4] = {};
    if (turn > 0) {
      multiply(params_.message(direction_, turn - 1, tile), static_cast<int>(params_.work.problem.batch) - tile * kMmaM,
               acc);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float h[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const Constants unit_has = constants()[own + i];
        const auto total = [&](int gate) {
          return acc[i][gate / 2][2 * half + gate % 2] * unit_has.descales[gate] + unit_has.biases[gate];
        };
        h[i] = cells[(2 * half + i) / Width].advance({total(0), total(1), total(2), total(3)}, i % Width) * kHalfScale;
      }
      send(word_in<__half>(params_.message(direction_, turn, tile), 8 * half + group_id(), unit),
           {pack2(h[0], h[1], DType::kFloat16)});
    }
    (cells[Cell].store(params_.work), ...);
  }

  /// By the lane's unit, and by pair of gates.
  __device__ void multiply(const uint4* message, int samples, float (&acc)[2][2][4]) const {
    const uint4* weights =
        resident() + ((first_ + group_id() / 2 * 2) * kGates + group_id() % 2) * 4 + thread_in_group();
#pragma unroll 1
    for (int first = 0; first < params_.chunks; first += kBatch) {
      uint4 a[kBatch][2];
      receive<__half>(a, params_, message, first, 1, samples);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < params_.chunks) {
#pragma unroll
          for (int j = 0; j < 4; ++j) {
            const uint4 vector = weights[((first + i) * params_.columns() + 2 * j) * 4];
            const uint32_t b[] = {vector.x, vector.y, vector.z, vector.w};
            mma_m16n8k16<DType::kFloat16>(acc[j / 2][j % 2], {a[i][0].x, a[i][1].x, a[i][0].y, a[i][1].y}, b);
            mma_m16n8k16<DType::kFloat16>(acc[j / 2][j % 2], {a[i][0].z, a[i][1].z, a[i][0].w, a[i][1].w}, b + 2);
          }
        }
      }
    }
  }

  const GridParams& params_;
  int direction_;
  int block_;
  int first_;  ///< Of the warp's units, in the block.
};

template <typename T, int Width>
__global__ void __launch_bounds__(2 * kRoleThreads, 1) grid_warps_kernel(const __grid_constant__ GridParams params) {
  GridWarp<T, Width>(params).run();
}

}  // namespace assay::kernels::lstm::recurrent
