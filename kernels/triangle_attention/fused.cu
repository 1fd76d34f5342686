// The fused path, for toy sizes, where launches and trips to memory are all the cost.
//
// A block makes one row of the result, and holds its pairs, their projections and all the weights in shared memory.
// Only the biases come from other rows. The flash path's first kernel makes them, while this one normalizes and
// projects. Each warp then attends for one head and 16 queries.
#include <algorithm>

#include "assay/kernels/common/launch.cuh"
#include "assay/kernels/common/warp_tile.cuh"
#include "assay/kernels/triangle_attention/norm.cuh"
#include "assay/kernels/triangle_attention/warp_attention.cuh"

namespace assay::kernels::triangle_attention {
namespace {

constexpr int kChannels = 64;
constexpr int kThreads = kTileKeys * kPairLanes;
constexpr int kWarps = kThreads / kWarpThreads;
constexpr int kPitch = key_pitch(kChannels);
constexpr int kValuePitch = value_pitch(kChannels);

/// The order of the weights, and of the projections.
enum Role : uint8_t { kQuery, kKey, kValue, kGate, kOut };

/// Pairs past the row's end are zeros. The gated result takes the place of the queries.
struct Shared {
  float weights[kOut + 1][kChannels * kPitch];
  float normalized[kTileKeys * kPitch];
  float projected[kOut][kTileKeys * kPitch];
};

struct Work {
  Stages stages;
  std::array<Linear, kOut + 1> linears;
};

__device__ void normalize_row(const Stages& stages, const float* pair, bool exists, bool aligned, float* target) {
  constexpr int kFours = kChannels / kPairLanes / 4;
  const auto channels = static_cast<int>(stages.problem.channels);
  const int first = static_cast<int>(threadIdx.x) % kPairLanes * 4;
  const auto left = [&](int i) { return exists ? channels - first - 4 * kPairLanes * i : 0; };
  const auto four = [&](const float* start, int i) {
    return load_four(start + first + 4 * kPairLanes * i, left(i), aligned);
  };
  float4 z[kFours];
  float4 gains[kFours];
  float4 shifts[kFours];
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kFours; ++i) {
    z[i] = four(pair, i);
    gains[i] = four(stages.operands.gain, i);
    shifts[i] = four(stages.operands.shift, i);
  }
#pragma unroll
  for (const float4& values : z) {
    sum += sum_of(values);
  }
  const float mean = sum_over_lanes<1, kPairLanes>(sum) / static_cast<float>(channels);
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kFours; ++i) {
    z[i] = left(i) > 0 ? centered(z[i], mean) : float4{};
    squares = add_products(squares, z[i], z[i]);
  }
  const float scale =
      rsqrtf(sum_over_lanes<1, kPairLanes>(squares) / static_cast<float>(channels) + stages.problem.epsilon);
#pragma unroll
  for (int i = 0; i < kFours; ++i) {
    store_four(target + first + 4 * kPairLanes * i,
               left(i) > 0 ? normalized(z[i], scale, gains[i], shifts[i]) : float4{}, 4, true);
  }
}

template <int Rows, int Columns, int Parts>
__device__ WarpTile<Rows, Columns, kPitch, Parts> multiply(const float* inputs, const float* weights, int terms) {
  WarpTile<Rows, Columns, kPitch, Parts> tile;
#pragma unroll 1
  for (int term = 0; term < terms; term += kSliceTerms) {
    tile.add_slice(inputs + term, weights + term);
  }
  return tile;
}

/// `Floats` are moved at once: 4 if all operands are aligned, else 1.
template <int Width, int Parts, int Floats>
__global__ void __launch_bounds__(kThreads, 1) fused_kernel(const __grid_constant__ Work work) {
  extern __shared__ __align__(128) float4 fused_shared[];
  Shared& shared = *reinterpret_cast<Shared*>(fused_shared);
  const Stages& stages = work.stages;
  const Problem& problem = stages.problem;
  const auto thread = static_cast<int>(threadIdx.x);
  const int warp = thread / kWarpThreads;
  const int lane = thread % kWarpThreads;
  const auto size = static_cast<int>(problem.size);
  const auto channels = static_cast<int>(problem.channels);
  const int sample = static_cast<int>(blockIdx.x) / size;
  const int64_t first_pair = pair_at(problem, sample, static_cast<int>(blockIdx.x) % size, 0);
  const auto pair_step = static_cast<int>(pair_at(problem, 0, 0, 1));

#pragma unroll 1
  for (int role = 0; role <= kOut; ++role) {
    start_tile_copy<kChannels, kChannels, kPitch, kThreads, Floats>(
        shared.weights[role], {work.linears[role].weight, channels, channels, channels});
  }
  commit_copies();
  const bool hidden =
      problem.masking == Masking::kRowKey && lane < size && is_masked(stages.operands, first_pair + lane * pair_step);
  const int column = thread / kPairLanes;
  normalize_row(stages, stages.operands.pairs + (first_pair + column * pair_step) * channels, column < size,
                Floats == 4, shared.normalized + column * kPitch);
  wait_for_copies<0>();
  __syncthreads();

  const auto bias_from = [&](int role, int first) {
    return work.linears[role].bias == nullptr ? nullptr : work.linears[role].bias + first;
  };
  const int role = warp / 2;
  const int first = warp % 2 * kChannels / 2;
  multiply<kTileKeys, kChannels / 2, Parts>(shared.normalized, shared.weights[role] + first * kPitch, channels)
      .store(shared.projected[role] + first, role == kValue ? kValuePitch : kPitch, bias_from(role, first), kTileKeys,
             channels - first, true);
  await_earlier_kernel();
  __syncthreads();

  const int query = warp % 2 * kMmaRows;
  using Attention = WarpAttention<Width, 1, kPitch, kValuePitch, Parts>;
  if (const int head = warp / 2; head < problem.heads) {
    const auto own = [&](Role which) { return shared.projected[which] + query * kPitch + head * Width; };
    const auto biases = Attention::load_biases(stages, stages.bias_at(sample, head, query, 0));
    Attention attention({own(kQuery), kPitch, size - query, Width});
    attention.add_tile(shared.projected[kKey] + head * Width, shared.projected[kValue] + head * Width, biases,
                       stages.score_scale, __ballot_sync(~0U, hidden));
    __syncwarp();
    attention.store({own(kGate), kPitch, size - query, Width}, own(kQuery));
  }
  __syncthreads();

  constexpr int kOutColumns = kChannels / (kWarps / 2);
  const int channel = warp / 2 * kOutColumns;
  multiply<kMmaRows, kOutColumns, Parts>(shared.projected[kQuery] + query * kPitch,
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
                    target.shared_bytes_per_block >= int{sizeof(Shared)} && flash_workspace_bytes(problem, target);
  return fits ? std::optional(bias_floats(problem) * int64_t{sizeof(float)}) : std::nullopt;
}

void run_fused(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  const Problem& problem = plan.problem;
  const Work work{stages_of(problem, operands),
                  {operands.query, operands.key, operands.value, operands.gate, operands.out}};
  const bool aligned = has_aligned_norm(operands) && std::ranges::all_of(work.linears, [](const Linear& linear) {
                         return is_vector_aligned(linear.weight);
                       });
  const Grid grid{
      .blocks = dim3(problem.batch * problem.size),
      .threads = kThreads,
      .shared_bytes = sizeof(Shared),
      .overlaps = true,
  };
  normalize(work.stages, plan.target, stream);
  launch((problem.head_channels() == 16 ? kernel_for<16> : kernel_for<32>)(problem.accuracy, aligned), grid,
         plan.target, stream, work);
}

}  // namespace assay::kernels::triangle_attention
