// The cluster path's backward pass: one persistent launch takes all the steps of a layer.
//
// A cluster owns one direction of a few samples, and each of its blocks 32 hidden units. Every sample has a warp of
// cells in each block, which leaves the gradients of the block's 128 gates in shared memory. Eight other warps multiply
// those by the gates' rows of the recurrent weights, which stay in their registers as A. That is the block's part of
// the gradient of every unit's h. They send each part to the block that owns the unit, with st.async, and there the
// cells add them up.
//
// Both buffers are double. Neither needs an empty barrier, since no part is sent before all those of the turn before
// have been read.
#include <algorithm>

#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/shared_memory.cuh"
#include "assay/kernels/common/sm80/mma_16bit.cuh"
#include "assay/kernels/common/sm80/mma_tf32.cuh"
#include "assay/kernels/common/sm80/named_barrier.cuh"
#include "assay/kernels/common/sm90/cluster.cuh"
#include "assay/kernels/common/sm90/mbarrier.cuh"
#include "assay/kernels/lstm/cell.cuh"
#include "assay/kernels/lstm/paths.hpp"

namespace assay::kernels::lstm::recurrent {
namespace {

constexpr int kBlockUnits = 32;
constexpr int kMmaWarps = 8;
constexpr int kMmaThreads = kMmaWarps * kWarpSize;

/// TF32 weights take twice the registers, which leaves room for fewer warps.
constexpr int max_samples(int element_bytes) { return element_bytes == 2 ? 8 : 4; }

template <typename T, int Blocks>
struct Buffers {
  /// In a small cluster, warps share out K too.
  static constexpr int kSplits = std::max(4 / Blocks, 1);
  static constexpr int kSources = Blocks * kSplits;
  /// A sample's gates come in chunks of 64 bytes, of which lane t of each quad takes the t-th 16.
  static constexpr int kChunks = kGates * kBlockUnits * sizeof(T) / 64;

  /// By source, pair of samples, tile of 16 units, and row of the tile: the accumulators of one lane.
  uint4 parts[2][kSources][kMmaN / 2][kBlockUnits / kMmaM][8];
  uint4 gates[2][kMmaN][kChunks + 1][4];
  uint64_t full_barrier[2];
};

#ifdef ASSAY_HOPPER

template <typename T, int Blocks>
class BackwardBlock {
  using Shared = Buffers<T, Blocks>;
  static constexpr int kTiles = std::max(Blocks / 4, 1);
  static constexpr int kWarpChunks = Shared::kChunks / Shared::kSplits;
  static constexpr int kElements = sizeof(uint4) / sizeof(T);
  static constexpr int kGatesFull = 1;  ///< The named barrier.
  /// Cells fetch their operands into L2 this many turns ahead.
  static constexpr int kLookahead = 8;

 public:
  __device__ BackwardBlock(const Work& work, int samples)
      : work_(work), shared_(*dynamic_shared<Shared>()), samples_(samples) {}

  __device__ void run() const {
    if (threadIdx.x < 2) {
      cuda::ptx::mbarrier_init(&shared_.full_barrier[threadIdx.x], 1);
    }
    cluster_sync();
    threadIdx.x < kMmaThreads ? multiply() : take_cells();
    cluster_sync();
  }

 private:
  __device__ static int rank() { return static_cast<int>(blockIdx.x % Blocks); }
  __device__ static int direction() { return static_cast<int>(blockIdx.y); }
  __device__ static int warp() { return static_cast<int>(threadIdx.x / kWarpSize); }
  [[nodiscard]] __device__ int turns() const { return static_cast<int>(work_.problem.steps); }
  [[nodiscard]] __device__ int threads() const { return kMmaThreads + samples_ * kWarpSize; }

  /// k counts the block's gates, unit by unit.
  [[nodiscard]] __device__ uint4 load_weights(int unit, int first_k) const {
    const auto hidden = static_cast<int>(work_.problem.hidden);
    const auto* weights = static_cast<const T*>(work_.operands.weights[direction()]);
    alignas(uint4) T values[kElements];
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      const int own = rank() * kBlockUnits + first_k / kGates + i / kGates;
      values[i] = own < hidden && unit < hidden ? weights[(i % kGates * hidden + own) * hidden + unit] : T{};
      if constexpr (sizeof(T) == 4) {
        values[i] = round_to_tf32(values[i]);
      }
    }
    return reinterpret_cast<const uint4&>(values);
  }

  __device__ static void mma(float (&acc)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
    if constexpr (sizeof(T) == 4) {
      const auto real = [](uint32_t word) { return __uint_as_float(word); };
      mma_m16n8k8_tf32(acc, {real(a[0]), real(a[1]), real(a[2]), real(a[3])}, {real(b[0]), real(b[1])});
    } else {
      mma_m16n8k16<kDTypeOf<T>>(acc, a, b);
    }
  }

  __device__ void multiply() const {
    const int split = warp() % Shared::kSplits;
    const int first_tile = warp() / Shared::kSplits * kTiles;
    uint4 weights[kTiles][kWarpChunks][2];
#pragma unroll
    for (int i = 0; i < kTiles * kWarpChunks * 2; ++i) {
      const int tile = i / 2 / kWarpChunks;
      const int chunk = i / 2 % kWarpChunks;
      weights[tile][chunk][i % 2] = load_weights((first_tile + tile) * kMmaM + i % 2 * 8 + group_id(),
                                                 (4 * (split * kWarpChunks + chunk) + thread_in_group()) * kElements);
    }
#pragma unroll 2
    for (int turn = 0; turn + 1 < turns(); ++turn) {
      named_barrier_meet(kGatesFull, threads());
      float acc[kTiles][2][4] = {};
#pragma unroll
      for (int chunk = 0; chunk < kWarpChunks; ++chunk) {
        // Lanes without a sample read the first, which costs no bandwidth.
        const int sample = group_id() < samples_ ? group_id() : 0;
        const uint4 b = shared_.gates[turn % 2][sample][split * kWarpChunks + chunk][thread_in_group()];
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          const auto& [upper, lower] = weights[tile][chunk];
          mma(acc[tile][0], {upper.x, lower.x, upper.y, lower.y}, {b.x, b.y});
          mma(acc[tile][1], {upper.z, lower.z, upper.w, lower.w}, {b.z, b.w});
        }
      }
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const auto total = [&](int i) { return __float_as_uint(acc[tile][0][i] + acc[tile][1][i]); };
        auto& target = shared_.parts[turn % 2][rank() * Shared::kSplits + split][thread_in_group()];
        if (2 * thread_in_group() < samples_) {
          st_async((first_tile + tile) / 2, &target[(first_tile + tile) % 2][group_id()],
                   {total(0), total(2), total(1), total(3)}, &shared_.full_barrier[turn % 2]);
        }
      }
    }
  }

  /// The gradient of h that the turn before has left.
  [[nodiscard]] __device__ float receive(int turn, int sample, int unit) const {
    const int buffer = (turn - 1) % 2;
    mbarrier_wait(&shared_.full_barrier[buffer], (turn - 1) / 2 % 2);
    float parts[Shared::kSources];
#pragma unroll
    for (int source = 0; source < Shared::kSources; ++source) {
      const uint4& words = shared_.parts[buffer][source][sample / 2][unit / kMmaM][unit % 8];
      parts[source] = reinterpret_cast<const float*>(&words)[sample % 2 * 2 + unit / 8 % 2];
    }
    const auto four = [&](int first) {
      return (parts[first] + parts[first + 1]) + (parts[first + 2] + parts[first + 3]);
    };
    return Shared::kSources == 4 ? four(0) : four(0) + four(Shared::kSources - 4);
  }

  __device__ void take_cells() const {
    const int sample = warp() - kMmaWarps;
    const auto unit = static_cast<int>(threadIdx.x % kWarpSize);
    const int in_batch = static_cast<int>(blockIdx.x / Blocks) * samples_ + sample;
    const int in_layer = rank() * kBlockUnits + unit;
    const auto bytes = static_cast<uint32_t>(Shared::kSources * ceil_div(samples_, 2) * sizeof(shared_.parts[0][0][0]));
    BackwardCell<T> next(work_, direction(), 0, in_batch, in_layer);
    float carried = 0;
    for (int turn = 0; turn < turns(); ++turn) {
      const bool sends = turn + 1 < turns();
      BackwardCell<T> cell = next;
      cell.prepare();
      if (sends) {
        next = BackwardCell<T>(work_, direction(), turn + 1, in_batch, in_layer);
        if (threadIdx.x == kMmaThreads) {
          mbarrier_arrive_expect_tx(&shared_.full_barrier[turn % 2], bytes);
        }
      }
      cell.take_over(carried);
      const Four g = cell.advance(turn == 0 ? 0 : receive(turn, sample, unit));
      if (sends) {
        void* row = shared_.gates[turn % 2][sample];
        if constexpr (sizeof(T) == 2) {
          static_cast<uint2*>(row)[unit] = {pack2(g[0], g[1], kDTypeOf<T>), pack2(g[2], g[3], kDTypeOf<T>)};
        } else {
          static_cast<float4*>(row)[unit] = {round_to_tf32(g[0]), round_to_tf32(g[1]), round_to_tf32(g[2]),
                                             round_to_tf32(g[3])};
        }
        named_barrier_meet(kGatesFull, threads());
      }
      carried = cell.carried();
      cell.store(work_);
      if (turn + kLookahead < turns()) {
        CellPlace<T>(work_, true, direction(), turn + kLookahead, in_batch, in_layer).prefetch_saved(work_);
      }
    }
  }

  const Work& work_;
  Shared& shared_;
  int samples_;  ///< Of the cluster. Those past the batch are never active.
};

#endif

template <typename T, int Blocks>
__global__ void __launch_bounds__(kMmaThreads + max_samples(sizeof(T)) * kWarpSize, 1)
    cluster_backward_kernel(const __grid_constant__ Work work, int samples) {
#ifdef ASSAY_HOPPER
  BackwardBlock<T, Blocks>(work, samples).run();
#else
  __trap();  // No plan picks this path without sm_90a.
#endif
}

/// As few samples a cluster as let all run at once.
template <typename T, int Blocks>
void launch_clusters(const Work& work, const Target& target, cudaStream_t stream) {
  const auto batch = static_cast<int>(work.problem.batch);
  const auto directions = static_cast<int>(work.problem.directions);
  const int resident = std::max(resident_clusters(work.problem.hidden, target) / directions, 1);
  const int samples = std::min(ceil_div(batch, resident), max_samples(sizeof(T)));
  const LaunchConfig config{.grid = dim3(ceil_div(batch, samples) * Blocks, directions),
                            .threads = kMmaThreads + samples * kWarpSize,
                            .shared_bytes = sizeof(Buffers<T, Blocks>),
                            .cluster_size = Blocks};
  launch_kernel(cluster_backward_kernel<T, Blocks>, config, target, stream, work, samples);
}

template <typename T>
void launch_in(const Work& work, const Target& target, cudaStream_t stream) {
  const std::array launchers{launch_clusters<T, 2>, launch_clusters<T, 4>, launch_clusters<T, 8>};
  launchers[cluster_size_for(work.problem.hidden) / 4](work, target, stream);
}

}  // namespace

bool backward_clusters_pay(const Problem& problem, const Target& target) {
  constexpr int64_t kWaves = 6;
  return problem.batch * problem.directions <=
         kWaves * max_samples(bytes_of(problem.dtype)) * resident_clusters(problem.hidden, target);
}

void run_clusters_backward(const Plan& plan, const Operands& operands, const Gradients& gradients,
                           cudaStream_t stream) {
  const std::array launchers{launch_in<float>, launch_in<__half>, launch_in<__nv_bfloat16>};
  launchers[static_cast<size_t>(plan.problem.dtype)]({plan.problem, operands, gradients, nullptr, nullptr}, plan.target,
                                                     stream);
}

}  // namespace assay::kernels::lstm::recurrent
