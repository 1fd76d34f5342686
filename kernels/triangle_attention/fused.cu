// The fused path, for toy sizes, where launches and trips to memory are all the cost.
//
// A block owns one row of the result. Shared memory holds that row's normalized pairs, their four projections and all
// the weights. Registers hold only the accumulators of the step at hand. In the projections a warp owns half of one
// weight matrix, and in the attention one head and 16 queries.
//
// Only the biases come from other rows. The flash path's first kernel makes them, and programmatic dependent launch
// lets this one normalize and project meanwhile.
#include <algorithm>

#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/sm80/cp_async.cuh"
#include "assay/kernels/common/sm80/warp_gemm.cuh"
#include "assay/kernels/triangle_attention/layer_norm.cuh"
#include "assay/kernels/triangle_attention/online_softmax.cuh"

namespace assay::kernels::triangle_attention {
namespace {

constexpr int kChannels = 64;
constexpr int kThreads = kTileKeys * kPairLanes;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kPitch = key_pitch(kChannels);
constexpr int kValuePitch = value_pitch(kChannels);

/// The order of the weights, and of the projections.
enum Role : uint8_t { kQuery, kKey, kValue, kGate, kOut };

/// Pairs past the row's end are zeros. The gated result takes the place of the queries.
struct SharedStorage {
  float weights[kOut + 1][kChannels * kPitch];
  float normalized[kTileKeys * kPitch];
  float projected[kOut][kTileKeys * kPitch];
};

struct Params {
  Stages stages;
  std::array<Linear, kOut + 1> linears;
};

__device__ void normalize_row(const Stages& stages, const float* pair, bool exists, bool aligned, float* target) {
  constexpr int kVectors = kChannels / kPairLanes / 4;
  const auto channels = static_cast<int>(stages.problem.channels);
  const int first = static_cast<int>(threadIdx.x) % kPairLanes * 4;
  const auto remaining = [&](int i) { return exists ? channels - first - 4 * kPairLanes * i : 0; };
  const auto load = [&](const float* start, int i) {
    return load128(start + first + 4 * kPairLanes * i, remaining(i), aligned);
  };
  float4 z[kVectors];
  float4 gains[kVectors];
  float4 shifts[kVectors];
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    z[i] = load(pair, i);
    gains[i] = load(stages.operands.gain, i);
    shifts[i] = load(stages.operands.shift, i);
  }
#pragma unroll
  for (const float4& values : z) {
    sum += sum_of(values);
  }
  const float mean = warp_reduce_sum<1, kPairLanes>(sum) / static_cast<float>(channels);
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    z[i] = remaining(i) > 0 ? centered(z[i], mean) : float4{};
    squares = fma_dot4(squares, z[i], z[i]);
  }
  const float rstd =
      rsqrtf(warp_reduce_sum<1, kPairLanes>(squares) / static_cast<float>(channels) + stages.problem.epsilon);
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    store128(target + first + 4 * kPairLanes * i,
             remaining(i) > 0 ? normalized(z[i], rstd, gains[i], shifts[i]) : float4{}, 4, true);
  }
}

template <int M, int N, int Parts>
__device__ WarpGemm<M, N, kPitch, Parts> warp_gemm(const float* inputs, const float* weights, int size_k) {
  WarpGemm<M, N, kPitch, Parts> gemm;
#pragma unroll 1
  for (int k = 0; k < size_k; k += kWarpTileK) {
    gemm.mma(inputs + k, weights + k);
  }
  return gemm;
}

/// `Floats` are moved at once: 4 if all operands are aligned, else 1.
template <int Width, int Parts, int Floats>
__global__ void __launch_bounds__(kThreads, 1) fused_kernel(const __grid_constant__ Params params) {
  extern __shared__ __align__(128) float4 fused_shared[];
  SharedStorage& shared = *reinterpret_cast<SharedStorage*>(fused_shared);
  const Stages& stages = params.stages;
  const Problem& problem = stages.problem;
  const auto thread = static_cast<int>(threadIdx.x);
  const int warp = thread / kWarpSize;
  const int lane = thread % kWarpSize;
  const auto size = static_cast<int>(problem.size);
  const auto channels = static_cast<int>(problem.channels);
  const int sample = static_cast<int>(blockIdx.x) / size;
  const int64_t first_pair = pair_at(problem, sample, static_cast<int>(blockIdx.x) % size, 0);
  const auto pair_step = static_cast<int>(pair_at(problem, 0, 0, 1));

#pragma unroll 1
  for (int role = 0; role <= kOut; ++role) {
    cp_async_tile<kChannels, kChannels, kPitch, kThreads, Floats>(
        shared.weights[role], {params.linears[role].weight, channels, channels, channels});
  }
  cp_async_commit_group();
  const bool masked =
      problem.masking == Masking::kRowKey && lane < size && is_masked(stages.operands, first_pair + lane * pair_step);
  const int column = thread / kPairLanes;
  normalize_row(stages, stages.operands.pairs + (first_pair + column * pair_step) * channels, column < size,
                Floats == 4, shared.normalized + column * kPitch);
  cp_async_wait_group<0>();
  __syncthreads();

  const auto bias_from = [&](int role, int first) {
    return params.linears[role].bias == nullptr ? nullptr : params.linears[role].bias + first;
  };
  const int role = warp / 2;
  const int first = warp % 2 * kChannels / 2;
  warp_gemm<kTileKeys, kChannels / 2, Parts>(shared.normalized, shared.weights[role] + first * kPitch, channels)
      .store(shared.projected[role] + first, role == kValue ? kValuePitch : kPitch, bias_from(role, first), kTileKeys,
             channels - first, true);
  pdl_wait();
  __syncthreads();

  const int query = warp % 2 * kMmaM;
  using Attention = WarpAttention<Width, 1, kPitch, kValuePitch, Parts>;
  if (const int head = warp / 2; head < problem.heads) {
    const auto own = [&](Role which) { return shared.projected[which] + query * kPitch + head * Width; };
    const auto biases = Attention::load_biases(stages, stages.bias_at(sample, head, query, 0));
    Attention attention({own(kQuery), kPitch, size - query, Width});
    attention.add_tile(shared.projected[kKey] + head * Width, shared.projected[kValue] + head * Width, biases,
                       stages.score_scale, __ballot_sync(~0U, masked));
    __syncwarp();
    attention.store({own(kGate), kPitch, size - query, Width}, own(kQuery));
  }
  __syncthreads();

  constexpr int kOutColumns = kChannels / (kWarps / 2);
  const int channel = warp / 2 * kOutColumns;
  warp_gemm<kMmaM, kOutColumns, Parts>(shared.projected[kQuery] + query * kPitch,
                                       shared.weights[kOut] + channel * kPitch, channels)
      .store(stages.operands.output + (first_pair + query * pair_step) * channels + channel, pair_step * channels,
             bias_from(kOut, channel), size - query, channels - channel, Floats == 4);
}

template <int Width>
auto* kernel_for(Accuracy accuracy, bool aligned) {
  if (accuracy == Accuracy::kFp32) {
    return aligned ? fused_kernel<Width, 2, 4> : fused_kernel<Width, 2, 1>;
  }
  return aligned ? fused_kernel<Width, 1, 4> : fused_kernel<Width, 1, 1>;
}

}  // namespace

std::optional<int64_t> fused_workspace_bytes(const Problem& problem, const Target& target) {
  const bool fits = problem.size <= kTileKeys && problem.channels <= kChannels &&
                    (problem.head_channels() == 16 || problem.head_channels() == 32) &&
                    target.shared_bytes_per_block >= int{sizeof(SharedStorage)} &&
                    flash_workspace_bytes(problem, target);
  return fits ? std::optional(bias_floats(problem) * int64_t{sizeof(float)}) : std::nullopt;
}

void run_fused(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  const Problem& problem = plan.problem;
  const Params params{stages_of(problem, operands),
                      {operands.query, operands.key, operands.value, operands.gate, operands.out}};
  const bool aligned = has_aligned_norm(operands) && std::ranges::all_of(params.linears, [](const Linear& linear) {
                         return is_vector_aligned(linear.weight);
                       });
  const LaunchConfig config{
      .grid = dim3(problem.batch * problem.size),
      .threads = kThreads,
      .shared_bytes = sizeof(SharedStorage),
      .pdl = true,
  };
  normalize(params.stages, plan.target, stream);
  launch_kernel((problem.head_channels() == 16 ? kernel_for<16> : kernel_for<32>)(problem.accuracy, aligned), config,
                plan.target, stream, params);
}

}  // namespace assay::kernels::triangle_attention
