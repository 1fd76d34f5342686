// The cluster path's recurrence: one launch takes all the steps of a layer.
//
// A cluster serves one direction of a few samples, and never waits for another cluster, so any number of them can run
// in waves. Each of its blocks owns 32 hidden units, and keeps their recurrent weights in registers. A warp owns four
// units, and a lane an eighth of the terms of one unit's four gates. Every block has all of h in shared memory, twice:
// a warp sends its new values to each block, where they count toward a barrier. The samples take turns, so that one's
// state travels while the next one's is multiplied. All arithmetic is float32.
#include <algorithm>

#include "assay/kernels/common/copies.cuh"
#include "assay/kernels/common/hopper.cuh"
#include "assay/kernels/common/launch.cuh"
#include "assay/kernels/lstm/paths.hpp"
#include "assay/kernels/lstm/sweep.cuh"

namespace assay::kernels::lstm {
namespace {

constexpr int kBlockUnits = 32;
constexpr int kWarpUnits = 4;
constexpr int kUnitLanes = kWarpThreads / kWarpUnits;
constexpr int kThreads = kBlockUnits * kUnitLanes;
constexpr int kMostSamples = 16;
/// The input's share of the gates is fetched this many steps ahead.
constexpr int kLookahead = 3;

/// What a block keeps for each sample. Of c and the gates, every thread has a copy of its own.
template <int Blocks>
struct alignas(16) Sample {
  float h[2][Blocks * kBlockUnits];
  float c[kThreads];
  float gates[kLookahead + 1][kThreads];
  uint64_t arrived[2];
};

#ifdef ASSAY_HOPPER

template <int Blocks>
class Recurrence {
 public:
  __device__ Recurrence(const Layer& layer, int cluster_samples, Sample<Blocks>* samples)
      : layer_(layer),
        sweep_(layer.sweeps[blockIdx.y]),
        samples_(samples),
        first_(static_cast<int>(blockIdx.x) / Blocks * cluster_samples),
        count_(min(cluster_samples, layer.batch - first_)),
        unit_(static_cast<int>(blockIdx.x) % Blocks * kBlockUnits + thread() / kWarpThreads * kWarpUnits +
              thread() % kWarpUnits),
        exists_(unit_ < layer.hidden) {}

  __device__ void run() {
    load_weights();
    load_states();
    sync_cluster();
    await_earlier_kernel();
    const int64_t sample_pitch = layer_.sample_pitch;
    const int64_t step_pitch = sweep_.step_pitch;
    const int steps = sweep_.steps;
    const float* gates = sweep_.gates + kGates * first_ * sample_pitch + (gate() * layer_.hidden + unit_);
    for (int step = 0; step < kLookahead; ++step, gates += kGates * step_pitch) {
      for (int i = 0; i < count_; ++i) {
        fetch_gate(samples_[i], step, gates + kGates * i * sample_pitch, step < steps);
      }
    }
    float* output = sweep_.output + first_ * sample_pitch + unit_;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, gates += kGates * step_pitch, output += step_pitch) {
      int64_t offset = 0;
#pragma unroll 1
      for (int i = 0; i < count_; ++i, offset += sample_pitch) {
        fetch_gate(samples_[i], step + kLookahead, gates + kGates * offset, step + kLookahead < steps);
        const float h = take_step(samples_[i], step, step + 1 < steps);
        if (is_writer()) {
          output[offset] = h;
        }
      }
    }
    admit_next_kernel();
    store_states(output - step_pitch);
    sync_cluster();
  }

 private:
  __device__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ static int lane() { return thread() % kWarpThreads; }
  /// Which eighth of the terms. Neighbouring lanes share it, so that their loads of h merge.
  __device__ static int slice() { return lane() / kWarpUnits; }
  /// The gate whose whole sum this lane ends up with.
  __device__ static int gate() { return slice() / 2; }
  [[nodiscard]] __device__ bool is_writer() const { return exists_ && slice() == 0; }
  [[nodiscard]] __device__ int64_t state_of(int sample) const { return int64_t{first_ + sample} * layer_.hidden; }

  /// Slot s holds gate `gate() ^ s`, so that every lane keeps slot 0 and hands on the others.
  __device__ void load_weights() {
    const int hidden = layer_.hidden;
    const bool aligned = is_vector_aligned(sweep_.recurrent.weight, hidden);
#pragma unroll
    for (int slot = 0; slot < kGates; ++slot) {
      const float* row = sweep_.recurrent.weight + ((gate() ^ slot) * hidden + unit_) * hidden;
#pragma unroll
      for (int j = 0; j < Blocks; ++j) {
        const int term = 4 * (j * kUnitLanes + slice());
        weights_[slot][j] = load_four(row + term, exists_ ? hidden - term : 0, aligned);
      }
    }
    bias_ = exists_ && sweep_.recurrent.bias != nullptr ? sweep_.recurrent.bias[gate() * hidden + unit_] : 0;
  }

  __device__ void load_states() const {
    for (int i = 0; i < count_; ++i) {
      Sample<Blocks>& sample = samples_[i];
      sample.c[thread()] = exists_ && sweep_.c0 != nullptr ? sweep_.c0[state_of(i) + unit_] : 0;
      if (thread() < Blocks * kBlockUnits) {
        sample.h[0][thread()] = thread() < layer_.hidden && sweep_.h0 != nullptr ? sweep_.h0[state_of(i) + thread()] : 0;
      }
      if (thread() < 2) {
        cuda::ptx::mbarrier_init(&sample.arrived[thread()], 1);
      }
    }
  }

  __device__ void store_states(const float* last_output) const {
    for (int i = 0; i < count_ && is_writer(); ++i) {
      sweep_.c_n[state_of(i) + unit_] = samples_[i].c[thread()];
      if (sweep_.h_n != nullptr) {
        sweep_.h_n[state_of(i) + unit_] = last_output[i * layer_.sample_pitch];
      }
    }
  }

  __device__ void fetch_gate(Sample<Blocks>& sample, unsigned step, const float* source, bool wanted) const {
    start_copy<1>(&sample.gates[step % (kLookahead + 1)][thread()], source, wanted && exists_);
    commit_copies();
  }

  /// The recurrent share of this lane's gate. The two lanes that have the same gate get the same bits.
  [[nodiscard]] __device__ float multiply(const float* h) const {
    float sums[kGates] = {};
#pragma unroll
    for (int j = 0; j < Blocks; ++j) {
      const float4 four = reinterpret_cast<const float4*>(h)[j * kUnitLanes + slice()];
#pragma unroll
      for (int slot = 0; slot < kGates; ++slot) {
        const float4& w = weights_[slot][j];
        sums[slot] = fmaf(w.w, four.w, fmaf(w.z, four.z, fmaf(w.y, four.y, fmaf(w.x, four.x, sums[slot]))));
      }
    }
    const auto of_pair = [&](int slot) {
      const int partner = 2 * kWarpUnits * slot;
      return (slot == 0 ? sums[0] : __shfl_xor_sync(~0U, sums[slot], partner)) +
             __shfl_xor_sync(~0U, sums[slot], partner + kWarpUnits);
    };
    return (of_pair(0) + of_pair(1)) + (of_pair(2) + of_pair(3));
  }

  /// A buffer of h is safe to overwrite: whoever sends has heard from every warp, which had then read it.
  __device__ float take_step(Sample<Blocks>& sample, unsigned step, bool is_needed) const {
    const unsigned now = step % 2;
    if (thread() == 0 && is_needed) {
      arrive_expecting(&sample.arrived[now ^ 1U], sizeof(sample.h[0]));
    }
    wait_for_copies<kLookahead>();
    const float from_input = sample.gates[step % (kLookahead + 1)][thread()] + bias_;
    float c = sample.c[thread()];
    if (step > 0) {
      wait_for_phase(&sample.arrived[now], (step - 1) / 2 % 2);
    }
    const float activation = activate(gate(), multiply(sample.h[now]) + from_input);
    const float new_h = advance_cell<2 * kWarpUnits>(activation, lane() % kWarpUnits, c);
    const auto h_of = [h = exists_ ? new_h : 0](int unit) { return __shfl_sync(~0U, h, unit); };
    const float4 four{h_of(0), h_of(1), h_of(2), h_of(3)};
    if (lane() < Blocks && is_needed) {
      send_to_block(lane(), &sample.h[now ^ 1U][unit_ / kWarpUnits * kWarpUnits], four, &sample.arrived[now ^ 1U]);
    }
    sample.c[thread()] = c;
    return new_h;
  }

  const Layer& layer_;
  const Sweep& sweep_;
  Sample<Blocks>* samples_;
  int first_;
  int count_;
  int unit_;
  bool exists_;
  float4 weights_[kGates][Blocks];
  float bias_;
};

#endif

template <int Blocks>
__global__ void __launch_bounds__(kThreads, 1) cluster_kernel(const __grid_constant__ Layer layer, int cluster_samples) {
#ifdef ASSAY_HOPPER
  extern __shared__ float4 cluster_shared[];
  Recurrence<Blocks>(layer, cluster_samples, reinterpret_cast<Sample<Blocks>*>(cluster_shared)).run();
#else
  __trap();  // A Hopper was given code for another card: build with the architecture 90a.
#endif
}

/// As few samples a cluster as let all run at once. A cluster lies in one part of the chip, which strands some
/// multiprocessors: an H100 holds 15 clusters of 8.
template <int Blocks>
void launch_clusters(const Layer& layer, const Target& target, cudaStream_t stream) {
  const int resident = target.multiprocessors * 10 / 11 / Blocks;
  const int long_sweeps = layer.sweeps[1].steps == layer.sweeps[0].steps ? 2 : 1;
  const int samples = std::min(ceil_div(layer.batch, std::max(resident / long_sweeps, 1)), kMostSamples);
  const Grid grid{
      .blocks = dim3(ceil_div(layer.batch, samples) * Blocks, layer.directions),
      .threads = kThreads,
      .shared_bytes = samples * int{sizeof(Sample<Blocks>)},
      .cluster_blocks = Blocks,
      .overlaps = true,
  };
  launch(cluster_kernel<Blocks>, grid, target, stream, layer, samples);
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
