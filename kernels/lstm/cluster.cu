// The cluster path's recurrence: one persistent launch takes all the steps of a layer.
//
// A thread block cluster owns one direction of up to four samples. It never waits for another cluster, so any number of
// them can run in waves. Each of its blocks owns 32 hidden units, and each warp four or eight, whose recurrent weights
// stay in its registers. See cluster_products.cuh.
//
// Every block has all of h in shared memory, double-buffered. A warp writes its new values to every block through
// distributed shared memory, with st.async, and their bytes count toward that buffer's full barrier.
#include <algorithm>
#include <cuda/cmath>

#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/shared_memory.cuh"
#include "assay/kernels/common/sm80/cp_async.cuh"
#include "assay/kernels/common/sm80/named_barrier.cuh"
#include "assay/kernels/common/sm90/cluster.cuh"
#include "assay/kernels/common/sm90/mbarrier.cuh"
#include "assay/kernels/lstm/cluster_products.cuh"
#include "assay/kernels/lstm/paths.hpp"
#include "assay/kernels/lstm/recurrence.cuh"

namespace assay::kernels::lstm {
namespace {

/// The input's share of the gates is fetched this many steps ahead.
constexpr int kLookahead = 3;

/// Those that own cells.
template <typename Product>
constexpr int kOwnersOf = kBlockUnits / Product::kUnits * kWarpSize;

template <typename Product>
struct Storage {
  Product::Buffer h[2];
  float gates[kLookahead + 1][Product::kLaneGates][kOwnersOf<Product>];  ///< Every thread fetches its own.
  float4 parts[2][Product::kSplits > 1 ? kOwnersOf<Product> : 1];
  uint64_t full_barrier[2];
};

#ifdef ASSAY_HOPPER

/// With `IsTyped`, it takes all that run_typed_in_clusters does.
template <typename Product, DType Type, bool IsTyped>
class Recurrence {
  static constexpr int kUnits = Product::kUnits;
  static constexpr int kOwn = Product::kLaneGates;
  static constexpr int kBlocks = Product::kBlocks;
  static constexpr int kWarps = kBlocks * kBlockUnits / kUnits;  ///< Of the cluster.

 public:
  __device__ Recurrence(const Layer& layer, int cluster_samples)
      : layer_(layer),
        sweep_(layer.sweeps[blockIdx.y]),
        shared_(*dynamic_shared<Storage<Product>>()),
        sample_(static_cast<int>(blockIdx.x) / kBlocks * cluster_samples + thread_in_group()),
        samples_(min(cluster_samples, layer.batch - (sample_ - thread_in_group()))),
        unit_(static_cast<int>(blockIdx.x) % kBlocks * kBlockUnits + owner() / kWarpSize * kUnits +
              group_id() % kUnits),
        exists_(unit_ < layer.hidden && thread_in_group() < samples_) {}

  __device__ void run() {
    const int64_t state = int64_t{sample_} * layer_.hidden + unit_;
    float c = exists_ && sweep_.c0 != nullptr ? load_as_float(sweep_.c0, state, Type) : 0;
    float h = IsTyped && exists_ && sweep_.h0 != nullptr ? load_as_float(sweep_.h0, state, Type) : 0;
    float h_descale = stage_h0();
    load_weights();
    if (thread() < 2) {
      cuda::ptx::mbarrier_init(&shared_.full_barrier[thread()], 1);
    }
    cluster_sync();
    pdl_wait();
    if constexpr (Product::kSplits > 1) {
      if (thread() != owner()) {
        help(h_descale);
        cluster_sync();
        return;
      }
    }

    const auto steps = static_cast<unsigned>(sweep_.steps);
    const int64_t step_pitch = sweep_.step_pitch;
    const float* gates = sweep_.gates + kGates * (sample_ * layer_.sample_pitch) + row(0);
    const auto fetch_gates = [&, apart = row(1) - row(0)](unsigned step) {
#pragma unroll
      for (int which = 0; which < kOwn; ++which) {
        cp_async<1>(&shared_.gates[step % (kLookahead + 1)][which][thread()], gates + which * apart,
                    exists_ && step < steps);
      }
      cp_async_commit_group();
      gates += kGates * step_pitch;
    };
    for (unsigned step = 0; step < kLookahead; ++step) {
      fetch_gates(step);
    }
    const bool writes = exists_ && Product::owns_state();
    const bool saves = IsTyped && sweep_.cells != nullptr && exists_;
    int64_t output = sample_ * layer_.sample_pitch + unit_;
#pragma unroll(kLookahead + 1)
    for (unsigned step = 0; step < steps; ++step, output += step_pitch) {
      // All that does not need h comes first, while h is on its way.
      fetch_gates(step + kLookahead);
      if (thread() == 0 && step + 1 < steps) {
        mbarrier_arrive_expect_tx(&shared_.full_barrier[(step + 1) % 2], samples_ * kWarps * sizeof(uint4));
      }
      cp_async_wait_group<kLookahead>();
      float own[kOwn];
      float descales[kOwn];
#pragma unroll
      for (int which = 0; which < kOwn; ++which) {
        own[which] = shared_.gates[step % (kLookahead + 1)][which][thread()] + biases_[which];
        descales[which] = weight_descales_[which] * h_descale;
      }
      // At step 0 this is the parity before the first phase, which counts as complete.
      mbarrier_wait(&shared_.full_barrier[step % 2], (step - 1) / 2 % 2);
      float sums[kOwn];
      product_.multiply(shared_.h[step % 2], sums);
      if constexpr (Product::kSplits > 1) {
        meet_partner();
        const float4 part = shared_.parts[step % 2][owner()];
        own[0] += part.x;
        own[1] += part.y;
        own[2] += part.z;
        own[3] += part.w;
      }
#pragma unroll
      for (int which = 0; which < kOwn; ++which) {
        own[which] = squash(Product::gate_of(which) == 2, sums[which] * descales[which] + own[which]);
      }
      const float2 last{c, h};
      c = next_cell(own, c);
      h = own[kOwn - 1] * squash(true, c);
      broadcast_h(exists_ ? h : 0, (step + 1) % 2, step + 1 < steps);
      h_descale = Fp16Scale::from_amax(1).descale;
      if (writes) {
        store_from_float(sweep_.output, output, Type, h);
      }
      if (saves) {
        save(output, own, last);
      }
    }
    pdl_launch_dependents();
    if (writes) {
      store_from_float(sweep_.c_n, state, Type, c);
      if (sweep_.h_n != nullptr) {
        store_from_float(sweep_.h_n, state, Type, h);
      }
    }
    cluster_sync();
  }

 private:
  __device__ static int thread() { return static_cast<int>(threadIdx.x); }
  __device__ static int owner() { return static_cast<int>(threadIdx.x % kOwnersOf<Product>); }
  __device__ static void meet_partner() { named_barrier_meet(1 + owner() / kWarpSize, 2 * kWarpSize); }

  /// Hands the sums over the second half of K to the warp that has the first.
  __device__ void help(float h_descale) const {
    const auto steps = static_cast<unsigned>(sweep_.steps);
    for (unsigned step = 0; step < steps; ++step) {
      mbarrier_wait(&shared_.full_barrier[step % 2], (step - 1) / 2 % 2);
      float sums[kOwn];
      product_.multiply(shared_.h[step % 2], sums);
      const auto part = [&](int which) { return sums[which] * (weight_descales_[which] * h_descale); };
      shared_.parts[step % 2][owner()] = {part(0), part(1), part(2), part(3)};
      meet_partner();
      h_descale = Fp16Scale::from_amax(1).descale;
    }
  }

  /// Of the weights, for one of the lane's gates.
  [[nodiscard]] __device__ int row(int which) const { return Product::gate_of(which) * layer_.hidden + unit_; }

  __device__ static float squash(bool is_tanh, float x) {
    return Type == DType::kBFloat16 ? activate_roughly(is_tanh, x) : activate(is_tanh, x);
  }

  __device__ static float next_cell(const float (&own)[kOwn], float c) {
    if constexpr (kOwn == kGates) {
      return own[1] * c + own[0] * own[2];
    } else {
      return own[0] * c + __shfl_xor_sync(~0U, own[0] * own[1], kWarpSize / 2);
    }
  }

  /// As load128, in the layer's type.
  [[nodiscard]] __device__ static float4 load4(const float* data, int64_t index, int count, bool aligned) {
    float values[4];
    if (aligned) {
      (count > 0 ? Packed4::load(data, index, Type) : Packed4{}).unpack(values, Type);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        values[i] = i < count ? load_as_float(data, index + i, Type) : 0;
      }
    }
    return {values[0], values[1], values[2], values[3]};
  }

  /// The lane's activations take the place of the input's share. `last` has the c and the h of the step before.
  __device__ void save(int64_t output, const float (&activations)[kOwn], float2 last) const {
    float* gates = const_cast<float*>(sweep_.gates) + kGates * (output - unit_);
#pragma unroll
    for (int which = 0; which < kOwn; ++which) {
      gates[row(which)] = activations[which];
    }
    if (Product::owns_state()) {
      sweep_.cells[output] = last.x;
      store_from_float(sweep_.previous, output, Type, last.y);
    }
  }

  __device__ static float update_amax(float amax, float4 vector) {
    return fmaxf(amax, fmaxf(fmaxf(fabsf(vector.x), fabsf(vector.y)), fmaxf(fabsf(vector.z), fabsf(vector.w))));
  }

  __device__ void load_weights() {
    const int hidden = layer_.hidden;
    const bool aligned = is_vector_aligned(sweep_.recurrent.weight, hidden);
#pragma unroll
    for (int which = 0; which < kOwn; ++which) {
      float4 values[Product::kKTiles];
      const auto load_all = [&](bool as_vectors) {
#pragma unroll
        for (int j = 0; j < Product::kKTiles; ++j) {
          const int k = Product::k_of(j);
          values[j] =
              load4(sweep_.recurrent.weight, row(which) * hidden + k, unit_ < hidden ? hidden - k : 0, as_vectors);
        }
      };
      aligned ? load_all(true) : load_all(false);
      float amax = 0;
#pragma unroll
      for (const float4& vector : values) {
        amax = update_amax(amax, vector);
      }
      const Fp16Scale scaling = Fp16Scale::from_amax(warp_reduce_max<1, 4>(amax));
#pragma unroll
      for (int j = 0; j < Product::kKTiles; ++j) {
        product_.set(which, j, values[j], scaling.scale);
      }
      weight_descales_[which] = scaling.descale;
      const auto bias = [&](const void* data) {
        return exists_ && data != nullptr ? load_as_float(data, row(which), Type) : 0;
      };
      biases_[which] = bias(sweep_.recurrent.bias) + bias(IsTyped ? sweep_.other_bias : nullptr);
    }
  }

  /// Unlike a later h, h0 may have any size. Every warp finds its scale, and stages a part. Returns the descale.
  [[nodiscard]] __device__ float stage_h0() const {
    const auto load_vector = [this](int first) {
      const bool given = sweep_.h0 != nullptr && thread_in_group() < samples_;
      return load4(sweep_.h0, int64_t{sample_} * layer_.hidden + first, given ? layer_.hidden - first : 0, false);
    };
    float amax = 0;
#pragma unroll
    for (int i = 0; i < kBlocks; ++i) {
      amax = update_amax(amax, load_vector(kBlockUnits * i + 4 * group_id()));
    }
    const Fp16Scale scaling = Fp16Scale::from_amax(warp_reduce_max<4, kWarpSize>(amax));
    if (const int warp = thread() / kMaxSamples; warp < kWarps) {
      alignas(float4) float h[kUnits];
#pragma unroll
      for (int i = 0; i < kUnits; i += 4) {
        reinterpret_cast<float4&>(h[i]) = load_vector(warp * kUnits + i);
      }
      *static_cast<uint4*>(Product::place_of(shared_.h[0], warp)) = Product::message_of(h, scaling.scale);
      *static_cast<uint4*>(Product::place_of(shared_.h[1], warp)) = {};  // Absent samples stay zeros.
    }
    return scaling.descale;
  }

  /// Lane 4g + t sends to blocks g and g + 8. The buffer needs no empty barrier: the sender has this step's h from
  /// every warp, and each warp had read the buffer before it sent that.
  __device__ void broadcast_h(float own, unsigned buffer, bool is_needed) const {
    const float scaled = own * Fp16Scale::from_amax(1).scale;
    float h[kUnits];
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      h[unit] = __shfl_sync(~0U, scaled, kWarpSize - 4 * (kUnits - unit) + thread_in_group());
    }
    const uint4 message = Product::message_of(h, 1);
#pragma unroll
    for (int first = 0; first < kBlocks; first += 8) {
      if (is_needed && group_id() < kBlocks && thread_in_group() < samples_) {
        st_async(first + group_id(), Product::place_of(shared_.h[buffer], unit_ / kUnits), message,
                 &shared_.full_barrier[buffer]);
      }
    }
  }

  const Layer& layer_;
  const Sweep& sweep_;
  Storage<Product>& shared_;
  int sample_;
  int samples_;  ///< Of the cluster.
  int unit_;
  bool exists_;
  Product product_;
  float weight_descales_[kOwn];
  float biases_[kOwn];
};

#endif

template <typename Product, DType Type, bool IsTyped>
__global__ void __launch_bounds__(Product::kSplits* kOwnersOf<Product>, 1)
    cluster_kernel(const __grid_constant__ Layer layer, int cluster_samples) {
#ifdef ASSAY_HOPPER
  Recurrence<Product, Type, IsTyped>(layer, cluster_samples).run();
#else
  __trap();  // No plan picks this path without sm_90a.
#endif
}

/// As few samples a cluster as let all run at once.
template <typename Product, DType Type, bool IsTyped>
void launch_clusters(const Layer& layer, const Target& target, cudaStream_t stream) {
  const int size = cluster_size_for(layer.hidden);
  const int long_sweeps = layer.sweeps[1].steps == layer.sweeps[0].steps ? 2 : 1;
  const int resident = std::max(resident_clusters(layer.hidden, target) / long_sweeps, 1);
  const int samples = std::min(cuda::ceil_div(layer.batch, resident), kMaxSamples);
  const int clusters = cuda::ceil_div(layer.batch, samples);
  const LaunchConfig config{
      .grid = dim3(clusters * size, layer.directions),
      .threads = Product::kSplits * kOwnersOf<Product>,
      .shared_bytes = sizeof(Storage<Product>),
      .cluster_size = size,
      .pdl = !IsTyped,  // Else the kernel before it may be the one that writes its weights.
  };
  launch_kernel(cluster_kernel<Product, Type, IsTyped>, config, target, stream, layer, samples);
}

template <int Blocks, bool IsTyped>
auto* launcher_for(const Layer& layer) {
  using enum DType;
  using Rounded = RoundedProduct<Blocks>;
  if constexpr (IsTyped) {
    if (layer.dtype != kFloat32) {
      return layer.dtype == kFloat16 ? launch_clusters<Rounded, kFloat16, true>
                                     : launch_clusters<Rounded, kBFloat16, true>;
    }
  }
  if constexpr (Rounded::kSplits == 1) {
    if (layer.accuracy == Accuracy::kFp32) {
      return launch_clusters<SplitProduct<Blocks>, kFloat32, IsTyped>;
    }
  }
  return launch_clusters<Rounded, kFloat32, IsTyped>;
}

template <bool IsTyped>
void launch_for_size(const Layer& layer, const Target& target, cudaStream_t stream) {
  const int size = cluster_size_for(layer.hidden);
  const auto of_more = size == 4 ? launcher_for<4, IsTyped>(layer) : launcher_for<8, IsTyped>(layer);
  (size == 2 ? launcher_for<2, IsTyped>(layer) : of_more)(layer, target, stream);
}

}  // namespace

bool clusters_pay(int64_t sweeps, int64_t hidden, const Target& target) {
  return sweeps <= int64_t{2} * kMaxSamples * resident_clusters(hidden, target);
}

bool can_run_in_clusters(int64_t hidden, const Target& target) {
  static_assert(kMaxClusterUnits == 8 * kBlockUnits);
  return target.is_hopper() && hidden <= kMaxClusterUnits && cluster_size_for(hidden) <= target.max_cluster_size;
}

bool can_run_in_wide_clusters(int64_t hidden, const Target& target) {
  return target.is_hopper() && hidden > kMaxClusterUnits && hidden <= 2 * int64_t{kMaxClusterUnits} &&
         cluster_size_for(hidden) <= target.max_cluster_size;
}

void run_in_clusters(const Layer& layer, const Target& target, cudaStream_t stream) {
  launch_for_size<false>(layer, target, stream);
}

void run_typed_in_clusters(const Layer& layer, const Target& target, cudaStream_t stream) {
  (layer.hidden > kMaxClusterUnits ? launcher_for<16, true>(layer) : launch_for_size<true>)(layer, target, stream);
}

}  // namespace assay::kernels::lstm
