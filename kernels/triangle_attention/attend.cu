// The flash path's attention kernel, in the manner of FlashAttention-2.
//
// A block owns one head and a run of one row's queries. Each of its four warps owns one or two M tiles of 16 queries,
// and keeps Q, O and the state of the online softmax in registers. Shared memory holds three stages of the row's K and
// V, 32 keys each, which cp.async fills. The biases lie in the accumulators' layout, and come straight from L2.
#include <cuda/cmath>

#include "assay/kernels/common/divisor.hpp"
#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/shared_memory.cuh"
#include "assay/kernels/common/sm80/cp_async.cuh"
#include "assay/kernels/triangle_attention/online_softmax.cuh"

namespace assay::kernels::triangle_attention {
namespace {

constexpr int kStages = 3;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

template <int Width, int Parts, bool IsRounded>
struct Tiling {
  static constexpr int kMTiles = Width == kWidestHead ? 1 : 2;
  static constexpr int kWarpQueries = kMTiles * kMmaM;
  static constexpr int kBlocksPerSm = Parts == 1 || Width == 16 ? 3 : 2;
  static constexpr int kKeyPitch = key_pitch(Width);
  static constexpr int kValuePitch = value_pitch(Width);
  static constexpr int kKeyFloats = kTileKeys * kKeyPitch;
  static constexpr int kStageFloats = kKeyFloats + kTileKeys * kValuePitch;
  using Attention = WarpAttention<Width, kMTiles, kKeyPitch, kValuePitch, Parts, IsRounded>;
};

struct Params {
  Stages stages;
  Projected projected;
  Divisor query_runs;
  Divisor heads;
  Divisor size;
  int width;
  int64_t pitch;      ///< Floats from a pair to the next of its row.
  int64_t row_pitch;  ///< And to the same of the next row.
};

template <int Width, typename Tile>
__global__ void __launch_bounds__(kThreads, Tile::kBlocksPerSm) attend_kernel(const __grid_constant__ Params params) {
  auto* smem = dynamic_shared<float>();
  pdl_launch_dependents();
  const Stages& stages = params.stages;
  const Projected& projected = params.projected;
  const int size = params.size.value();
  const auto [rest, run] = params.query_runs.divide(static_cast<int>(blockIdx.x));
  const auto [any_row, head] = params.heads.divide(rest);
  const auto [sample, row] = params.size.divide(projected.first_row + any_row);
  const int first_query = (run * kWarps + static_cast<int>(threadIdx.x) / kWarpSize) * Tile::kWarpQueries;
  const bool has_queries = first_query < size;
  const int64_t row_start = (int64_t{sample} * size - projected.first_row) * size * stages.problem.channels +
                            row * params.row_pitch + head * params.width;
  const auto from = [&](const float* tensor, int first) {
    return MatrixView{tensor + row_start + first * params.pitch, params.pitch, size - first, params.width};
  };
  int stage_index = 0;
  const auto load_stage = [&](int key) {
    if (float* stage = smem + stage_index * Tile::kStageFloats; key < size) {
      cp_async_tile<kTileKeys, Width, Tile::kKeyPitch, kThreads, 4>(stage, from(projected.keys, key));
      cp_async_tile<kTileKeys, Width, Tile::kValuePitch, kThreads, 4>(stage + Tile::kKeyFloats,
                                                                      from(projected.values, key));
    }
    cp_async_commit_group();
    stage_index = stage_index + 1 == kStages ? 0 : stage_index + 1;
  };
  // A warp without queries only helps to copy, and reads the first one's biases.
  const float* first_bias = stages.bias_at(sample, head, has_queries ? first_query : 0, 0);

  pdl_wait();
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) {
    load_stage(stage * kTileKeys);
  }
  if (const int query = first_query + static_cast<int>(threadIdx.x) % Tile::kWarpQueries; query < size) {
    prefetch_l2(from(projected.gates, query).start);
  }
  typename Tile::Attention attention(from(projected.queries, first_query));
#pragma unroll 1
  for (int key = 0; key < size; key += kTileKeys, first_bias += kTileKeys * kMmaM) {
    const auto biases = Tile::Attention::load_biases(stages, first_bias);
    const int own_key = key + static_cast<int>(threadIdx.x) % kWarpSize;
    const bool masked = stages.problem.masking == Masking::kRowKey && own_key < size &&
                        is_masked(stages.operands, pair_at(stages.problem, sample, row, own_key));
    cp_async_wait_group<kStages - 2>();
    __syncthreads();
    load_stage(key + (kStages - 1) * kTileKeys);
    if (const float* stage = smem + stage_index * Tile::kStageFloats; has_queries) {
      attention.add_tile(stage, stage + Tile::kKeyFloats, biases, stages.score_scale, __ballot_sync(~0U, masked));
    }
  }
  if (has_queries) {
    attention.store(from(projected.gates, first_query), projected.queries + row_start + first_query * params.pitch);
  }
}

template <int Width, int Parts, bool IsRounded>
void launch_attention(const Stages& stages, const Projected& projected, const Target& target, cudaStream_t stream) {
  using Tile = Tiling<Width, Parts, IsRounded>;
  const Problem& problem = stages.problem;
  const auto size = static_cast<int>(problem.size);
  const Params params{
      .stages = stages,
      .projected = projected,
      .query_runs = Divisor(cuda::ceil_div(size, kWarps * Tile::kWarpQueries)),
      .heads = Divisor(static_cast<int>(problem.heads)),
      .size = Divisor(size),
      .width = static_cast<int>(problem.head_channels()),
      .pitch = (projected.rows ? 1 : pair_at(problem, 0, 0, 1)) * problem.channels,
      .row_pitch = (projected.rows ? size : pair_at(problem, 0, 1, 0)) * problem.channels,
  };
  const LaunchConfig config{
      .grid = dim3(projected.rows.value_or(problem.batch * size) * problem.heads * params.query_runs.value()),
      .threads = kThreads,
      .shared_bytes = kStages * Tile::kStageFloats * int{sizeof(float)},
      .pdl = true,
  };
  launch_kernel(attend_kernel<Width, Tile>, config, target, stream, params);
}

template <int Parts, bool IsRounded = false>
auto* launcher_for(int64_t width) {
  if (width <= 16) {
    return launch_attention<16, Parts, IsRounded>;
  }
  return width <= 32 ? launch_attention<32, Parts, IsRounded> : launch_attention<kWidestHead, Parts, IsRounded>;
}

}  // namespace

void attend(const Stages& stages, const Projected& projected, const Target& target, cudaStream_t stream) {
  const int64_t width = stages.problem.head_channels();
  const auto at_tf32 = projected.is_rounded ? launcher_for<1, true>(width) : launcher_for<1>(width);
  (stages.problem.accuracy == Accuracy::kFp32 ? launcher_for<2>(width) : at_tf32)(stages, projected, target, stream);
}

}  // namespace assay::kernels::triangle_attention
