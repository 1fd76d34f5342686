// The grid path's kernel: one cooperative launch takes all the steps of a layer, forward or backward.
//
// A block owns 8 to 32 hidden units of one direction, for a share of the tiles of 16 samples. Its recurrent weights
// stay in registers or shared memory as mma.sync's B. What does not fit there comes from L2 at each step. A is the
// *message* of the turn before: forward the h of all units, and backward the gradients of all gates. Eight warps split
// K, and leave their parts in shared memory. Eight others have a cell or two a thread: they add up the parts, send
// their share of the next message, and then store and load while the first wait for that.
//
// There is no barrier between blocks. Each turn's message has memory of its own, in which every word starts as
// kAbsent, and a warp loads it straight into its fragments until none is.
#pragma once

#include "assay/kernels/common/shared_memory.cuh"
#include "assay/kernels/common/sm80/mma_f16.cuh"
#include "assay/kernels/common/sm80/named_barrier.cuh"
#include "assay/kernels/common/sm80/relaxed.cuh"
#include "assay/kernels/common/sm80/tile_mma.cuh"
#include "assay/kernels/lstm/cell.cuh"

namespace assay::kernels::lstm::recurrent {

inline constexpr int kGridWarps = 8;
/// Of each of the two roles.
inline constexpr int kRoleThreads = kGridWarps * kWarpSize;
/// A NaN that no arithmetic gives.
inline constexpr uint32_t kAbsent = ~0U;
/// h is sent in fp16 times this, so that small values keep their bits.
inline constexpr float kHalfScale = 0x1p14F;

/// Of a block that splits K.
constexpr int threads_for(int units) { return kRoleThreads + std::min(kMmaM * units, int{kRoleThreads}); }

/// K comes in *chunks* of 64 bytes, of which lane t of each quad holds the t-th 16. Forward, a column is a gate of a
/// unit and k is a unit. Backward it is the other way round. Gates count fastest.
struct GridParams {
  Work work;
  bool is_backward;
  int units;  ///< Of a block.
  int unit_blocks;
  int groups;  ///< That share out the tiles.
  int tiles;
  int first_direction;
  int chunks;
  int resident_chunks;
  bool splits_k;  ///< Else the kernel is that of grid_warps.cuh.
  /// By direction, unit block, chunk, eight columns and lane.
  uint4* weights;
  /// By direction and column: what undoes the scales of fp16.
  float* descales;
  /// By direction, turn, tile, chunk, half of the tile and lane.
  uint4* messages;

  [[nodiscard]] constexpr int columns() const { return is_backward ? units : kGates * units; }
  /// The k that some block sends.
  [[nodiscard]] constexpr int length() const { return unit_blocks * units * (is_backward ? kGates : 1); }
  [[nodiscard]] constexpr int64_t message_vectors() const { return int64_t{chunks} * 2 * kWarpSize; }
  [[nodiscard]] constexpr uint4* message(int direction, int turn, int tile) const {
    return messages + ((direction * work.problem.steps + turn) * tiles + tile) * message_vectors();
  }
  /// Shared memory before the weights.
  [[nodiscard]] constexpr int sum_bytes() const {
    return (splits_k ? kGridWarps * kMmaM * (columns() + 8) : 2 * columns()) * int{sizeof(float)};
  }
  [[nodiscard]] constexpr int threads() const { return splits_k ? threads_for(units) : 2 * kRoleThreads; }
  [[nodiscard]] constexpr int chunk_bytes() const { return columns() * 4 * int{sizeof(uint4)}; }
};

/// The word for this k of a sample, in a message of elements `T`.
template <typename T>
__device__ uint32_t* word_in(uint4* message, int row, int k) {
  constexpr int kElements = sizeof(uint4) / sizeof(T);
  const int vector = k / kElements;
  uint4* own = message + (vector / 4 * 2 + row / 8) * kWarpSize + row % 8 * 4 + vector % 4;
  return reinterpret_cast<uint32_t*>(own) + k % kElements / (kElements / 4);
}

template <int Count>
__device__ void send(uint32_t* target, uint32_t (&&words)[Count]) {
#pragma unroll
  for (uint32_t& word : words) {
    word = min(word, kAbsent - 1);
  }
  store_relaxed(target, words);
}

/// Loads the A of some chunks, `step` apart, until all of it has arrived.
template <typename T, int Count>
__device__ void receive(uint4 (&a)[Count][2], const GridParams& params, const uint4* message, int first, int step,
                        int samples) {
  constexpr int kElements = sizeof(uint4) / sizeof(T);
  for (bool is_missing = true; is_missing;) {
    uint32_t most = 0;
#pragma unroll
    for (int i = 0; i < 2 * Count; ++i) {
      const int chunk = first + i / 2 * step;
      const bool is_sent =
          (4 * chunk + thread_in_group()) * kElements < params.length() && group_id() + i % 2 * 8 < samples;
      a[i / 2][i % 2] =
          is_sent ? load_relaxed(message + (2 * chunk + i % 2) * kWarpSize + static_cast<int>(threadIdx.x % kWarpSize))
                  : uint4{};
    }
#pragma unroll
    for (int i = 0; i < 2 * Count; ++i) {
      const uint4 words = a[i / 2][i % 2];
      most = max(max(most, max(words.x, words.y)), max(words.z, words.w));
    }
    is_missing = __any_sync(~0U, most == kAbsent);
  }
}

/// `Stored` is the problem's type, and `T` that of the tensor cores' operands.
template <typename Stored, typename T, int Parts, bool IsBackward, int Units>
class GridBlock : TileMma<T, Parts> {
  static constexpr int kColumns = IsBackward ? Units : kGates * Units;
  static constexpr int kTiles = kColumns / kMmaN;
  static constexpr int kPitch = kColumns + 8;
  static constexpr int kCells = ceil_div(kMmaM * Units, kRoleThreads);
  static constexpr int kThreads = threads_for(Units);
  /// Chunks that a warp has in flight.
  static constexpr int kBatch = IsBackward ? 8 : 4;
  static constexpr bool kIsScaled = !IsBackward && sizeof(T) == 2;
  static constexpr bool kCanHold = kIsScaled && Units == 8;
  using Cell = std::conditional_t<IsBackward, BackwardCell<Stored>, ForwardCell<Stored>>;

 public:
  __device__ explicit GridBlock(const GridParams& params)
      : params_(params),
        direction_(params.first_direction + static_cast<int>(blockIdx.y)),
        unit_(static_cast<int>(blockIdx.x % params.unit_blocks * Units + threadIdx.x % Units)),
        weights_(params.weights +
                 int64_t{direction_ * params.unit_blocks + unit_ / Units} * params.chunks * (kTiles * kWarpSize)) {}

  __device__ void run() {
    for (auto i = static_cast<int>(threadIdx.x); i < params_.resident_chunks * kTiles * kWarpSize; i += kThreads) {
      cp_async_16(resident() + i, weights_ + i);
    }
    cp_async_commit_group();
    if constexpr (!IsBackward) {
      biases_ = biases_of(params_.work, direction_, unit_);
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate) {
        descales_[gate] =
            kIsScaled ? params_.descales[kGates * (direction_ * params_.unit_blocks * Units + unit_) + gate] : 1;
      }
    }
    cp_async_wait_group<0>();
    __syncthreads();
    if (threadIdx.x >= kRoleThreads) {
      for_each_tile(0, [this](int turn, int tile) { take(turn, tile, std::make_integer_sequence<int, kCells>()); });
    } else if (kCanHold && params_.chunks <= kBatch * kGridWarps) {
      multiply_all_from_registers();
    } else {
      for_each_tile(1, [this](int turn, int tile) { multiply(message(turn - 1, tile), samples_from(tile)); });
    }
  }

 private:
  __device__ static float* sums() { return dynamic_shared<float>(); }
  __device__ static uint4* resident() { return reinterpret_cast<uint4*>(sums() + kGridWarps * kMmaM * kPitch); }
  /// The two roles meet before the sums are written, and after.
  __device__ static void meet() { named_barrier_meet(1, kThreads); }
  /// In the tile.
  __device__ static int row_of(int cell) { return static_cast<int>((cell - 1) * kRoleThreads + threadIdx.x) / Units; }

  [[nodiscard]] __device__ uint4* message(int turn, int tile) const { return params_.message(direction_, turn, tile); }

  [[nodiscard]] __device__ int samples_from(int tile) const {
    return static_cast<int>(params_.work.problem.batch) - tile * kMmaM;
  }

  template <typename Function>
  __device__ void for_each_tile(int first_turn, const Function& function) const {
    const auto turns = static_cast<int>(params_.work.problem.steps);
    const auto first_tile = static_cast<int>(blockIdx.x / params_.unit_blocks);
    for (int turn = first_turn; turn < turns; ++turn) {
      for (int tile = first_tile; tile < params_.tiles; tile += params_.groups) {
        function(turn, tile);
      }
    }
  }

  template <int... Index>
  __device__ void take(int turn, int tile, std::integer_sequence<int, Index...> /*cells*/) {
    Cell cells[] = {Cell(params_.work, direction_, turn, tile * kMmaM + row_of(Index), unit_)...};
    if constexpr (IsBackward) {
      (cells[Index].prepare(), ...);
    }
    if (turn > 0) {
      meet();
      meet();
    }
    (advance(cells[Index], turn, tile, row_of(Index)), ...);
    (cells[Index].store(params_.work), ...);
  }

  /// A loop of its own: as a branch in `multiply`, it gains next to nothing.
  __device__ void multiply_all_from_registers() const {
    const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / kWarpSize), 0);
    uint4 held[kBatch][kTiles];
#pragma unroll
    for (int i = 0; i < kBatch * kTiles; ++i) {
      const int chunk = warp + i / kTiles * kGridWarps;
      const int vector = (chunk * kTiles + i % kTiles) * kWarpSize + static_cast<int>(threadIdx.x % kWarpSize);
      held[i / kTiles][i % kTiles] = chunk < params_.chunks ? weights_[vector] : uint4{};
    }
    for_each_tile(1, [&](int turn, int tile) {
      float acc[kTiles][4] = {};
      uint4 a[kBatch][2];
      receive<T>(a, params_, message(turn - 1, tile), warp, kGridWarps, samples_from(tile));
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (warp + i * kGridWarps < params_.chunks) {
          add<1>(acc, a[i], held[i]);
        }
      }
      leave(acc, warp);
    });
  }

  __device__ void multiply(const uint4* message, int samples) const {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / kWarpSize), 0);
    float acc[kTiles][4] = {};
#pragma unroll 1
    for (int first = warp; first < params_.chunks; first += kBatch * kGridWarps) {
      uint4 a[kBatch][2];
      receive<T>(a, params_, message, first, kGridWarps, samples);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (const int chunk = first + i * kGridWarps; chunk < params_.resident_chunks) {
          add(acc, a[i], resident() + chunk * kTiles * kWarpSize + lane);
        } else if (chunk < params_.chunks) {
          add(acc, a[i], weights_ + chunk * kTiles * kWarpSize + lane);
        }
      }
    }
    leave(acc, warp);
  }

  /// Leaves the warp's part in shared memory.
  __device__ static void leave(const float (&acc)[kTiles][4], int warp) {
    meet();
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      float* row = sums() + (warp * kMmaM + group_id() + i % 2 * 8) * kPitch;
      reinterpret_cast<float2*>(row + i / 2 * kMmaN)[thread_in_group()] = {acc[i / 2][i % 2 * 2],
                                                                           acc[i / 2][i % 2 * 2 + 1]};
    }
    meet();
  }

  template <int Pitch = kWarpSize>
  __device__ static void add(float (&acc)[kTiles][4], const uint4 (&a)[2], const uint4* weights) {
#pragma unroll
    for (int j = 0; j < kTiles; ++j) {
      const uint4 vector = weights[j * Pitch];
      const uint32_t b[] = {vector.x, vector.y, vector.z, vector.w};
      TileMma<T, Parts>::mma(acc[j], {a[0].x, a[1].x, a[0].y, a[1].y}, b);
      TileMma<T, Parts>::mma(acc[j], {a[0].z, a[1].z, a[0].w, a[1].w}, b + 2);
    }
  }

  /// Sends the cell's share of the next message.
  __device__ void advance(Cell& cell, int turn, int tile, int row) const {
    const float* own = sums() + row * kPitch + threadIdx.x % Units * (IsBackward ? 1 : kGates);
    if constexpr (IsBackward) {
      float sum = 0;
#pragma unroll
      for (int warp = 0; warp < kGridWarps; ++warp) {
        sum += turn > 0 ? own[warp * kMmaM * kPitch] : 0;
      }
      const Four g = cell.advance(sum);
      uint32_t* target = word_in<T>(message(turn, tile), row, kGates * unit_);
      if constexpr (sizeof(T) == 2) {
        send(target, {pack2(g[0], g[1], kDTypeOf<T>), pack2(g[2], g[3], kDTypeOf<T>)});
      } else {
        send(target, {__float_as_uint(g[0]), __float_as_uint(g[1]), __float_as_uint(g[2]), __float_as_uint(g[3])});
      }
    } else {
      float4 sum{};
#pragma unroll
      for (int warp = 0; warp < kGridWarps; ++warp) {
        const float4 part = turn > 0 ? *reinterpret_cast<const float4*>(own + warp * kMmaM * kPitch) : float4{};
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
      }
      const auto total = [&](float value, int gate) { return value * descales_[gate] + biases_[gate]; };
      const float h = cell.advance({total(sum.x, 0), total(sum.y, 1), total(sum.z, 2), total(sum.w, 3)});
      uint32_t* target = word_in<T>(message(turn, tile), row, unit_);
      if constexpr (kIsScaled) {
        if (const float next = __shfl_xor_sync(~0U, h, 1); unit_ % 2 == 0) {
          send(target, {pack2(h * kHalfScale, next * kHalfScale, DType::kFloat16)});
        }
      } else {
        send(target, {__float_as_uint(h)});
      }
    }
  }

  const GridParams& params_;
  int direction_;
  int unit_;
  const uint4* weights_;
  Four biases_{};
  Four descales_{};
};

template <typename Stored, typename T, int Parts, bool IsBackward, int Units>
__global__ void __launch_bounds__(threads_for(Units), 1) grid_kernel(const __grid_constant__ GridParams params) {
  GridBlock<Stored, T, Parts, IsBackward, Units>(params).run();
}

}  // namespace assay::kernels::lstm::recurrent
