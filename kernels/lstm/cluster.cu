// The cluster path's recurrence: one launch takes all the steps of a layer.
//
// A cluster serves one direction of up to four samples, and never waits for another cluster, so any number of them can
// run in waves. Each of its blocks owns 32 hidden units, and each warp four. The 16 rows of their recurrent weights
// stay in the warp's registers as scaled halves: high ones, and at fp32 low ones too. The columns of the product are
// the high and the low halves of each sample's h. Every block has all of h in shared memory, twice: a warp sends its
// new values to each block, where they count toward a barrier.
#include <algorithm>

#include "assay/kernels/common/copies.cuh"
#include "assay/kernels/common/halves.cuh"
#include "assay/kernels/common/hopper.cuh"
#include "assay/kernels/common/launch.cuh"
#include "assay/kernels/common/mma.cuh"
#include "assay/kernels/lstm/paths.hpp"
#include "assay/kernels/lstm/sweep.cuh"

namespace assay::kernels::lstm {
namespace {

constexpr int kBlockUnits = 32;
constexpr int kWarpUnits = 4;
constexpr int kThreads = kBlockUnits / kWarpUnits * kWarpThreads;
constexpr int kMostSamples = 4;

#ifdef ASSAY_HOPPER

/// Lane 4g + t serves sample t and the warp's unit g % 4. The lower 16 lanes have its input and cell gates. The upper
/// ones have its forget and output gates, and so own c and h.
template <int Blocks, int Parts>
class Recurrence {
  static constexpr int kProducts = Blocks * kBlockUnits / 16;
  /// Independent sums, which keep the tensor cores busy, and are short enough for their truncation.
  static constexpr int kChains = 4;
  /// The input's share of the gates is fetched this many steps ahead.
  static constexpr int kLookahead = 3;

 public:
  struct alignas(128) Shared {
    FourHalves h[2][kProducts][kMostSamples][4];
    float gates[kLookahead + 1][2][kThreads];  ///< Every thread fetches its own.
    uint64_t arrived[2];
  };

  __device__ Recurrence(const Layer& layer, int cluster_samples, Shared& shared)
      : layer_(layer),
        sweep_(layer.sweeps[blockIdx.y]),
        shared_(shared),
        sample_(static_cast<int>(blockIdx.x) / Blocks * cluster_samples + lane_member()),
        samples_(min(cluster_samples, layer.batch - (sample_ - lane_member()))),
        unit_((static_cast<int>(blockIdx.x) % Blocks * kThreads + thread()) / kWarpThreads * kWarpUnits +
              lane_group() % kWarpUnits),
        exists_(unit_ < layer.hidden && lane_member() < samples_) {}

  __device__ void run() {
    const int64_t state = int64_t{sample_} * layer_.hidden + unit_;
    float c = exists_ && sweep_.c0 != nullptr ? sweep_.c0[state] : 0;
    float h = 0;
    float h_scale = stage_h0();
    load_weights();
    if (thread() < 2) {
      cuda::ptx::mbarrier_init(&shared_.arrived[thread()], 1);
    }
    sync_cluster();
    await_earlier_kernel();

    const auto steps = static_cast<unsigned>(sweep_.steps);
    const int64_t step_pitch = sweep_.step_pitch;
    const float* gates = sweep_.gates + kGates * (sample_ * layer_.sample_pitch) + row(0);
    const auto fetch_gates = [&, second = 2 * layer_.hidden](unsigned step) {
      start_copy<1>(&shared_.gates[step % (kLookahead + 1)][0][thread()], gates, exists_ && step < steps);
      start_copy<1>(&shared_.gates[step % (kLookahead + 1)][1][thread()], gates + second, exists_ && step < steps);
      commit_copies();
      gates += kGates * step_pitch;
    };
    for (unsigned step = 0; step < kLookahead; ++step) {
      fetch_gates(step);
    }
    const bool writes = exists_ && is_upper();
    float* output = sweep_.output + sample_ * layer_.sample_pitch + unit_;
#pragma unroll(kLookahead + 1)
    for (unsigned step = 0; step < steps; ++step, output += step_pitch) {
      // All that does not need h comes first, while h is on its way.
      fetch_gates(step + kLookahead);
      if (thread() == 0 && step + 1 < steps) {
        arrive_expecting(&shared_.arrived[(step + 1) % 2], samples_ * kProducts * sizeof(shared_.h[0][0][0]));
      }
      wait_for_copies<kLookahead>();
      const auto& own = shared_.gates[step % (kLookahead + 1)];
      const float2 from_input{own[0][thread()] + biases_[0], own[1][thread()] + biases_[1]};
      const float2 scales{weight_scales_[0] * h_scale, weight_scales_[1] * h_scale};
      // At step 0 this is the parity before the first phase, which counts as complete.
      wait_for_phase(&shared_.arrived[step % 2], (step - 1) / 2 % 2);
      const float2 sums = multiply(step % 2);
      const float first = activate(false, sums.x * scales.x + from_input.x);
      const float second = activate(!is_upper(), sums.y * scales.y + from_input.y);
      c = first * c + __shfl_xor_sync(~0U, first * second, kWarpThreads / 2);
      h = second * activate(true, c);
      send(exists_ ? h : 0, (step + 1) % 2, step + 1 < steps);
      h_scale = HalfScale::for_largest(1).down;
      if (writes) {
        *output = h;
      }
    }
    admit_next_kernel();
    if (writes) {
      sweep_.c_n[state] = c;
      if (sweep_.h_n != nullptr) {
        sweep_.h_n[state] = h;
      }
    }
    sync_cluster();
  }

 private:
  __device__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ static bool is_upper() { return lane_group() >= kWarpUnits; }
  /// Of the weights, for the lane's first or second gate.
  [[nodiscard]] __device__ int row(int which) const {
    return (2 * which + (is_upper() ? 1 : 0)) * layer_.hidden + unit_;
  }

  __device__ static float largest_of(float size, float4 four) {
    return fmaxf(size, fmaxf(fmaxf(fabsf(four.x), fabsf(four.y)), fmaxf(fabsf(four.z), fabsf(four.w))));
  }

  __device__ void load_weights() {
    const int hidden = layer_.hidden;
    const bool aligned = is_vector_aligned(sweep_.recurrent.weight, hidden);
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      float4 values[kProducts];
      const auto load_all = [&](bool as_vectors) {
#pragma unroll
        for (int j = 0; j < kProducts; ++j) {
          const int term = 16 * j + 4 * lane_member();
          values[j] = load_four(sweep_.recurrent.weight + (row(which) * hidden + term),
                                unit_ < hidden ? hidden - term : 0, as_vectors);
        }
      };
      aligned ? load_all(true) : load_all(false);
      float size = 0;
#pragma unroll
      for (const float4& four : values) {
        size = largest_of(size, four);
      }
      const HalfScale scale = HalfScale::for_largest(max_over_lanes<1, 4>(size));
#pragma unroll
      for (int j = 0; j < kProducts; ++j) {
        weights_[which][j] = FourHalves::of(values[j], scale.up);
      }
      weight_scales_[which] = scale.down;
      biases_[which] = exists_ && sweep_.recurrent.bias != nullptr ? sweep_.recurrent.bias[row(which)] : 0;
    }
  }

  /// Unlike a later h, h0 may have any size. Every warp finds its scale, and stages a part. Returns what undoes it.
  [[nodiscard]] __device__ float stage_h0() const {
    const auto four_at = [this](int index) {
      const bool given = sweep_.h0 != nullptr && lane_member() < samples_;
      return load_four(sweep_.h0 + int64_t{sample_} * layer_.hidden + 4 * index, given ? layer_.hidden - 4 * index : 0,
                       false);
    };
    float size = 0;
#pragma unroll
    for (int i = 0; i < Blocks; ++i) {
      size = largest_of(size, four_at(8 * i + lane_group()));
    }
    const HalfScale scale = HalfScale::for_largest(max_over_lanes<4, kWarpThreads>(size));
    if (const int index = thread() / kMostSamples; index < 4 * kProducts) {
      shared_.h[0][index / 4][lane_member()][index % 4] = FourHalves::of(four_at(index), scale.up);
      shared_.h[1][index / 4][lane_member()][index % 4] = {};  // Absent samples stay zeros.
    }
    return scale.down;
  }

  /// The scaled sums of the lane's two gates.
  [[nodiscard]] __device__ float2 multiply(unsigned buffer) const {
    uint2 columns[kProducts];
#pragma unroll
    for (int j = 0; j < kProducts; ++j) {
      columns[j] = (&shared_.h[buffer][j][lane_group() / 2][lane_member()].high)[lane_group() % 2];
    }
    float sums[kChains][4] = {};
#pragma unroll
    for (int j = 0; j < kProducts; ++j) {
      if constexpr (Parts == 2) {
        mma_halves(sums[(j + kChains / 2) % kChains], weights_[0][j].low, weights_[1][j].low, columns[j]);
      }
      mma_halves(sums[j % kChains], weights_[0][j].high, weights_[1][j].high, columns[j]);
    }
    const auto total = [&](int i) { return (sums[0][i] + sums[1][i]) + (sums[2][i] + sums[3][i]); };
    return {total(0) + total(1), total(2) + total(3)};
  }

  /// Lane 4g + t sends to block g. The buffer is safe to overwrite: the sender has heard from every warp, and each had
  /// read it by then.
  __device__ void send(float h, unsigned buffer, bool is_needed) const {
    const auto h_of = [h](int unit) { return __shfl_sync(~0U, h, 4 * (kWarpUnits + unit) + lane_member()); };
    const auto [high, low] = FourHalves::of({h_of(0), h_of(1), h_of(2), h_of(3)}, HalfScale::for_largest(1).up);
    if (const int index = unit_ / kWarpUnits; is_needed && lane_group() < Blocks && lane_member() < samples_) {
      send_to_block(lane_group(), &shared_.h[buffer][index / 4][lane_member()][index % 4],
                    {high.x, high.y, low.x, low.y}, &shared_.arrived[buffer]);
    }
  }

  const Layer& layer_;
  const Sweep& sweep_;
  Shared& shared_;
  int sample_;
  int samples_;  ///< Of the cluster.
  int unit_;
  bool exists_;
  FourHalves weights_[2][kProducts];
  float weight_scales_[2];
  float biases_[2];
};

#endif

template <int Blocks, int Parts>
__global__ void __launch_bounds__(kThreads, 1)
    cluster_kernel(const __grid_constant__ Layer layer, int cluster_samples) {
#ifdef ASSAY_HOPPER
  __shared__ typename Recurrence<Blocks, Parts>::Shared shared;
  Recurrence<Blocks, Parts>(layer, cluster_samples, shared).run();
#else
  __trap();  // A Hopper was given code for another card: build with the architecture 90a.
#endif
}

/// As few samples a cluster as let all run at once.
template <int Blocks>
void launch_clusters(const Layer& layer, const Target& target, cudaStream_t stream) {
  // A cluster lies in one part of the chip, which strands some multiprocessors: an H100 holds 15 clusters of 8.
  const int resident = target.multiprocessors * 10 / 11 / Blocks;
  const int long_sweeps = layer.sweeps[1].steps == layer.sweeps[0].steps ? 2 : 1;
  const int samples = std::min(ceil_div(layer.batch, std::max(resident / long_sweeps, 1)), kMostSamples);
  const Grid grid{
      .blocks = dim3(ceil_div(layer.batch, samples) * Blocks, layer.directions),
      .threads = kThreads,
      .cluster_blocks = Blocks,
      .overlaps = true,
  };
  launch(layer.accuracy == Accuracy::kFp32 ? cluster_kernel<Blocks, 2> : cluster_kernel<Blocks, 1>, grid, target,
         stream, layer, samples);
}

}  // namespace

void run_in_clusters(const Layer& layer, const Target& target, cudaStream_t stream) {
  static_assert(kMostClusterUnits == 8 * kBlockUnits);
  if (layer.hidden <= 2 * kBlockUnits) {
    launch_clusters<2>(layer, target, stream);
  } else if (layer.hidden <= 4 * kBlockUnits) {
    launch_clusters<4>(layer, target, stream);
  } else {
    launch_clusters<8>(layer, target, stream);
  }
}

}  // namespace assay::kernels::lstm
