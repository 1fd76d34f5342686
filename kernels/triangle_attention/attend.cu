// The flash path's attention. A block serves one head and a run of one row's queries, which its warps share out. The
// row's keys and values stream through a ring in shared memory, and the biases come straight from L2.
#include "assay/kernels/common/divisor.hpp"
#include "assay/kernels/common/launch.cuh"
#include "assay/kernels/triangle_attention/warp_attention.cuh"

namespace assay::kernels::triangle_attention {
namespace {

constexpr int kStages = 3;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpThreads;

template <int Width, int Parts>
struct Tiling {
  static constexpr int kStrips = Width == kWidestHead ? 1 : 2;
  static constexpr int kWarpQueries = kStrips * kMmaRows;
  static constexpr int kResidentBlocks = Parts == 1 || Width == 16 ? 3 : 2;
  static constexpr int kKeyPitch = key_pitch(Width);
  static constexpr int kValuePitch = value_pitch(Width);
  static constexpr int kKeyFloats = kTileKeys * kKeyPitch;
  static constexpr int kStageFloats = kKeyFloats + kTileKeys * kValuePitch;
  using Attention = WarpAttention<Width, kStrips, kKeyPitch, kValuePitch, Parts>;
};

struct Work {
  Stages stages;
  Projected projected;
  Divisor query_runs;
  Divisor heads;
  Divisor size;
  int width;
  int64_t pitch;  ///< Floats from a pair to the next of its row.
};

template <int Width, int Parts, typename Tile = Tiling<Width, Parts>>
__global__ void __launch_bounds__(kThreads, Tile::kResidentBlocks) attend_kernel(const __grid_constant__ Work work) {
  extern __shared__ __align__(128) float ring[];
  admit_next_kernel();
  const Stages& stages = work.stages;
  const Projected& projected = work.projected;
  const int size = work.size.value();
  const auto [rest, run] = work.query_runs.divide(static_cast<int>(blockIdx.x));
  const auto [any_row, head] = work.heads.divide(rest);
  const auto [sample, row] = work.size.divide(any_row);
  const int first_query = (run * kWarps + static_cast<int>(threadIdx.x) / kWarpThreads) * Tile::kWarpQueries;
  const bool has_queries = first_query < size;
  const int64_t row_start = pair_at(stages.problem, sample, row, 0) * stages.problem.channels + head * work.width;
  const auto from = [&](const float* tensor, int first) {
    return MatrixPart{tensor + row_start + first * work.pitch, work.pitch, size - first, work.width};
  };
  int filled = 0;
  const auto start_stage = [&](int key) {
    if (float* stage = ring + filled * Tile::kStageFloats; key < size) {
      start_tile_copy<kTileKeys, Width, Tile::kKeyPitch, kThreads, 4>(stage, from(projected.keys, key));
      start_tile_copy<kTileKeys, Width, Tile::kValuePitch, kThreads, 4>(stage + Tile::kKeyFloats,
                                                                        from(projected.values, key));
    }
    commit_copies();
    filled = filled + 1 == kStages ? 0 : filled + 1;
  };
  // A warp without queries only helps to copy, and reads the first one's biases.
  const float* first_bias = stages.bias_at(sample, head, has_queries ? first_query : 0, 0);

  await_earlier_kernel();
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) {
    start_stage(stage * kTileKeys);
  }
  typename Tile::Attention attention(from(projected.queries, first_query));
#pragma unroll 1
  for (int key = 0; key < size; key += kTileKeys, first_bias += kTileKeys * kMmaRows) {
    const auto biases = Tile::Attention::load_biases(stages, first_bias);
    const int own_key = key + static_cast<int>(threadIdx.x) % kWarpThreads;
    const bool hidden = stages.problem.masking == Masking::kRowKey && own_key < size &&
                        is_masked(stages.operands, pair_at(stages.problem, sample, row, own_key));
    wait_for_copies<kStages - 2>();
    __syncthreads();
    start_stage(key + (kStages - 1) * kTileKeys);
    if (const float* stage = ring + filled * Tile::kStageFloats; has_queries) {
      attention.add_tile(stage, stage + Tile::kKeyFloats, biases, stages.score_scale, __ballot_sync(~0U, hidden));
    }
  }
  if (has_queries) {
    attention.store(from(projected.gates, first_query), projected.queries + row_start + first_query * work.pitch);
  }
}

template <int Width, int Parts>
void launch_attention(const Stages& stages, const Projected& projected, const Target& target, cudaStream_t stream) {
  using Tile = Tiling<Width, Parts>;
  const Problem& problem = stages.problem;
  const auto size = static_cast<int>(problem.size);
  const Work work{
      .stages = stages,
      .projected = projected,
      .query_runs = Divisor(ceil_div(size, kWarps * Tile::kWarpQueries)),
      .heads = Divisor(static_cast<int>(problem.heads)),
      .size = Divisor(size),
      .width = static_cast<int>(problem.head_channels()),
      .pitch = pair_at(problem, 0, 0, 1) * problem.channels,
  };
  const Grid grid{
      .blocks = dim3(problem.batch * size * problem.heads * work.query_runs.value()),
      .threads = kThreads,
      .shared_bytes = kStages * Tile::kStageFloats * int{sizeof(float)},
      .overlaps = true,
  };
  launch(attend_kernel<Width, Parts>, grid, target, stream, work);
}

template <int Parts>
auto* launcher_for(int64_t width) {
  if (width <= 16) {
    return launch_attention<16, Parts>;
  }
  return width <= 32 ? launch_attention<32, Parts> : launch_attention<kWidestHead, Parts>;
}

}  // namespace

void attend(const Stages& stages, const Projected& projected, const Target& target, cudaStream_t stream) {
  const int64_t width = stages.problem.head_channels();
  (stages.problem.accuracy == Accuracy::kFp32 ? launcher_for<2>(width) : launcher_for<1>(width))(stages, projected,
                                                                                                 target, stream);
}

}  // namespace assay::kernels::triangle_attention
