// What the core's tiled kernels share: a block's place, its pipeline of stages, and the ways into and out of registers.
#pragma once

#include <numbers>

#include "assay/kernels/common/optimization_barrier.cuh"
#include "assay/kernels/common/sm80/tile_mma.cuh"
#include "assay/kernels/common/sm90/pdl.cuh"
#include "assay/kernels/common/sm90/warpgroup.cuh"
#include "assay/kernels/triangle_attention/core_params.hpp"

namespace assay::kernels::triangle_attention::core {

/// A block has `tiles` by `groups` warpgroups. Those of one group own neighbouring tiles of the same rows, and share
/// what is streamed. The groups own other rows, and find each other's biases in L1.
struct Tiling {
  int tiles;
  int groups;
  int rows;    ///< That a warpgroup serves with the same biases in its registers.
  int length;  ///< Streamed positions in a stage.
  int step;    ///< Those whose scores are in registers at once.
  int stages;
  int blocks_per_sm;

  /// The positions of a stage whose steps are unrolled.
  [[nodiscard]] constexpr int span() const { return length < kTileRows ? length : kTileRows; }
  [[nodiscard]] constexpr int group_threads() const { return tiles * kWarpgroupSize; }
  [[nodiscard]] constexpr int threads() const { return groups * group_threads(); }
};

/// The same for all lanes, as the compiler can see.
__device__ inline int warpgroup_index() { return __shfl_sync(~0U, static_cast<int>(threadIdx.x / kWarpgroupSize), 0); }

/// The first of the two rows of a tile in which this lane holds accumulators. The other is eight further.
__device__ inline int lane_row() { return static_cast<int>(threadIdx.x / kWarpSize % 4) * kMmaM + group_id(); }

/// What a warpgroup owns. Neighbouring blocks share their streamed tiles, and one head's biases stay in L2.
template <Tiling Shape>
struct Share {
  int tile;
  int group;
  int first;  ///< Position.
  int first_row;
  int sample;
  int head;

  __device__ Share(const Problem& problem, int64_t positions, unsigned block = blockIdx.x) {
    const auto runs = ceil_div<unsigned>(positions, Shape.tiles * kTileRows);
    const auto row_runs = ceil_div<unsigned>(problem.rows, Shape.groups * Shape.rows);
    const unsigned plane = block / runs / row_runs;
    const int warpgroup = warpgroup_index();
    tile = warpgroup % Shape.tiles;
    group = Shape.groups == 1 ? 0 : warpgroup / Shape.tiles;
    first = static_cast<int>(block % runs * Shape.tiles + tile) * kTileRows;
    first_row = static_cast<int>(block / runs % row_runs * Shape.groups + group) * Shape.rows;
    sample = static_cast<int>(plane / static_cast<unsigned>(problem.heads));
    head = static_cast<int>(plane % static_cast<unsigned>(problem.heads));
  }

  /// Past the last row, that one is read again.
  [[nodiscard]] __device__ Place place(const Problem& problem, int row = 0) const {
    return {sample, min(first_row + row, static_cast<int>(problem.rows) - 1), head};
  }
};

template <typename T, typename Data>
__device__ StridedMatrix<T> matrix_of(const Params& params, const View<Data>& view, const Place& place, int first,
                                      int64_t positions) {
  return {static_cast<T*>(view.data) + view.index(place, first),
          view.strides[3],
          view.strides[4],
          static_cast<int>(positions) - first,
          static_cast<int>(params.problem.channels),
          params.is_vectorized};
}

/// What one side of the scores brings for one row and head: K, V and the mask, or Q, dO and the queries' terms.
template <typename T, int Rows, int Width, bool IsKeys>
struct Side {
  Tile<T, Rows, Width> tiles[2];
  std::conditional_t<IsKeys, uint4[Rows / 4], QueryTerms[Rows]> terms;

  [[nodiscard]] __device__ const auto& scored() const { return tiles[0]; }
  [[nodiscard]] __device__ const auto& weighed() const { return tiles[1]; }
};

/// `Threads` consecutive threads copy one Side after another, each half of them one of its tiles.
template <typename T, int Rows, int Width, bool IsKeys, int Threads>
class SideLoader {
 public:
  __device__ SideLoader(const Params& params, const Place& place, int first)
      : params_(params), tile_(matrix(place, first)) {
    const int64_t row = place.sample * params.problem.rows + place.row;
    terms_ = static_cast<int>(IsKeys ? (row * params.mask_pitch + first) / 4
                                     : number_of(params.problem, place) * params.padded_queries + first) +
             thread();
  }

  __device__ void load(Side<T, Rows, Width, IsKeys>& side) const {
    tile_.load(side.tiles[half()], matrix({}, 0));
    static_assert(kTerms <= Threads);
    if (thread() < kTerms) {
      const void* all = IsKeys ? static_cast<const void*>(params_.mask_words) : params_.query_terms;
      cp_async_16(side.terms + thread(), static_cast<const uint4*>(all) + terms_);
    }
  }

  __device__ void next_positions() {
    tile_.advance(Rows * view().strides[3], Rows);
    terms_ += kTerms;
  }

  __device__ void next_row() {
    tile_.advance(view().strides[1], 0);
    terms_ += static_cast<int>(IsKeys ? params_.mask_pitch / 4 : params_.problem.heads * params_.padded_queries);
  }

 private:
  static constexpr int kTerms = IsKeys ? Rows / 4 : Rows;

  __device__ static int thread() { return static_cast<int>(threadIdx.x % Threads); }
  __device__ static int half() { return thread() / (Threads / 2); }

  [[nodiscard]] __device__ const View<const void>& view() const { return params_.sides[IsKeys ? 1 : 0][half()]; }

  [[nodiscard]] __device__ StridedMatrix<const T> matrix(const Place& place, int first) const {
    return matrix_of<const T>(params_, view(), place, first, IsKeys ? params_.problem.keys : params_.problem.queries);
  }

  const Params& params_;
  TileLoader<T, Rows, Width, Threads / 2> tile_;
  /// The index of this thread's 16 bytes.
  int terms_;
};

/// For each i below `count` in turn, calls `load(stage)`, and some rounds later `use(i, stage)`. Copies that were
/// started earlier arrive with the first stage.
template <typename Mma, typename Stage, int Stages, typename Load, typename Use>
__device__ void run_pipeline(Stage (&stages)[Stages], int count, const Load& load, const Use& use) {
  int slot = 0;
#pragma unroll 1
  for (int i = 1 - Stages; i < count; ++i) {
    if (i >= 0) {
      cp_async_wait_group<Stages - 2>();
      Mma::publish();
      __syncthreads();
    }
    if (i + Stages - 1 < count) {
      load(stages[slot]);
    }
    cp_async_commit_group();
    slot = slot + 1 == Stages ? 0 : slot + 1;
    if (i >= 0) {
      use(i, stages[slot]);
    }
  }
}

/// The index of this lane's first vector, among those that lie as `Params::biases` do.
__device__ inline int bias_vector_of(const Params& params, int sample, int head, int first, int rows, int columns) {
  const int strip = ((sample * static_cast<int>(params.problem.heads) + head) * rows + first) / kMmaM +
                    static_cast<int>(threadIdx.x / kWarpSize % 4);
  return strip * (columns / kMmaN * kWarpSize) + static_cast<int>(threadIdx.x % kWarpSize);
}

/// A lane's vectors lie `Pitch` apart.
template <int Pitch = kWarpSize, int Count>
__device__ void load_biases(float (&biases)[Count], const float4* first, int column = 0) {
#pragma unroll
  for (int j = 0; j < Count / 4; ++j) {
    const float4 vector = (first + static_cast<unsigned>(column) * (kWarpSize / kMmaN))[j * Pitch];
    biases[4 * j] = vector.x;
    biases[4 * j + 1] = vector.y;
    biases[4 * j + 2] = vector.z;
    biases[4 * j + 3] = vector.w;
  }
}

/// The mask word for accumulator i, from the words of its 16 keys.
__device__ inline uint32_t word_for(const uint4& words, int i) {
  return i % 8 < 4 ? (i % 2 == 0 ? words.x : words.y) : (i % 2 == 0 ? words.z : words.w);
}

/// To base 2. The mask costs one LOP3.
__device__ inline float score_of(float product, float scale, float bias, uint32_t keep) {
  const uint32_t masked = __float_as_uint(kMaskedScore * std::numbers::log2e_v<float>);
  return __uint_as_float((__float_as_uint(fmaf(product, scale, bias)) & keep) | (masked & ~keep));
}

/// Calls `visit(first, second, row, column)` for each of the lane's pairs of accumulators within the matrix.
template <typename T, int Count, typename Visit>
__device__ void for_each_pair(const StridedMatrix<T>& matrix, float (&acc)[Count], const Visit& visit) {
#pragma unroll
  for (int i = 0; i < Count; i += 2) {
    const int row = lane_row() + i % 4 * 4;
    const int column = i / 4 * kMmaN + 2 * thread_in_group();
    if (row < matrix.rows && column < matrix.columns) {
      visit(acc[i], acc[i + 1], row, column);
    }
  }
}

template <typename T, int Count>
__device__ void store_tile(const StridedMatrix<T>& matrix, float (&acc)[Count], float factor) {
  if (!matrix.is_vectorized) {
    for_each_pair(matrix, acc, [&](float first, float second, int row, int column) {
      *matrix.at(row, column) = static_cast<T>(first * factor);
      if (column + 1 < matrix.columns) {
        *matrix.at(row, column + 1) = static_cast<T>(second * factor);
      }
    });
    return;
  }
  const int row = optimization_barrier(lane_row());
  T* start = matrix.start + row * matrix.row_stride + optimization_barrier(2 * thread_in_group());
#pragma unroll
  for (int i = 0; i < Count; i += 2) {
    T* target = start + i % 4 * 4 * matrix.row_stride + i / 4 * kMmaN;
    // Whole chunks of 16 bits have all of a tile's eight columns or none.
    const int column = i / 4 * kMmaN + (sizeof(T) == 2 ? 0 : 2 * thread_in_group());
    if (row + i % 4 * 4 >= matrix.rows || column >= matrix.columns) {
      continue;
    }
    if constexpr (sizeof(T) == 2) {
      *reinterpret_cast<uint32_t*>(target) = pack2(acc[i] * factor, acc[i + 1] * factor, kDTypeOf<T>);
    } else {
      *reinterpret_cast<float2*>(target) = {acc[i] * factor, acc[i + 1] * factor};
    }
  }
}

}  // namespace assay::kernels::triangle_attention::core
