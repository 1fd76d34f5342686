// The flash path's attention, with an online softmax in base 2, so that no score is ever stored.
//
// A block serves one head and a run of queries, in each of a few rows, which share the biases through L1. A row's keys
// and values stream through a ring in shared memory. A warp holds its queries, their scores for one tile of keys, and
// their weighted sums in registers. The scores of one product are the left operand of the next just as they lie.
#include <numbers>

#include "assay/kernels/common/copies.cuh"
#include "assay/kernels/common/divisor.hpp"
#include "assay/kernels/common/launch.cuh"
#include "assay/kernels/common/mma.cuh"
#include "assay/kernels/triangle_attention/flash.hpp"

namespace assay::kernels::triangle_attention {
namespace {

constexpr int kStages = 3;
constexpr int kKeyPieces = kTileKeys / kMmaColumns;
constexpr float kLog2E = std::numbers::log2e_v<float>;

#ifndef X_ROWS
#define X_ROWS 1
#define X_WARPS 4
#define X_STRIPS 2
#define X_RESIDENT (Parts == 1 ? 3 : 2)
#endif

/// For heads padded to `Width` channels.
template <int Width, int Parts>
struct Tiling {
  static constexpr int kRows = Width == 64 ? 1 : X_ROWS;
  static constexpr int kRowWarps = Width == 64 ? 4 : X_WARPS;
  static constexpr int kStrips = Width == 64 ? 1 : X_STRIPS;  ///< Of 16 queries, in a warp.
  static constexpr int kResidentBlocks = Width == 64 ? 2 : X_RESIDENT;
  static constexpr int kRowThreads = kRowWarps * kWarpThreads;
  static constexpr int kBlockQueries = kRowWarps * kStrips * kMmaRows;
  /// These keep the lanes of a load in different banks.
  static constexpr int kKeyPitch = Width % 32 == 0 ? Width + 16 : Width;
  static constexpr int kValuePitch = Width + 4;
  static constexpr int kStageFloats = kTileKeys * (kKeyPitch + kValuePitch);
};

struct Work {
  Stages stages;
  Divisor query_runs;
  Divisor heads;
  Divisor size;
  int width;
  int rows;       ///< Of all samples.
  int64_t pitch;  ///< Floats from a pair to the next of its row.
  float scale;    ///< Of a product of query and key, to base 2.
  bool masks_rows;
};

template <typename Combine>
__device__ float over_four_lanes(float value, const Combine& combine) {
  value = combine(value, __shfl_xor_sync(~0U, value, 1));
  return combine(value, __shfl_xor_sync(~0U, value, 2));
}

/// A lane's queries are its *lines*: two of each strip.
template <int Width, int Parts>
class WarpAttention {
  using Tile = Tiling<Width, Parts>;
  static constexpr int kStrips = Tile::kStrips;
  static constexpr int kChannelPieces = Width / kMmaColumns;
  /// Neighbouring channels go to so many different products, and so take one load.
  static constexpr int kRun = Width == 16 ? 2 : 4;

 public:
  using Biases = float4[kStrips][kKeyPieces];

  __device__ explicit WarpAttention(const MatrixPart& queries) {
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
#pragma unroll
      for (int piece = 0; piece < kChannelPieces; piece += 2) {
        const auto four = [&, channel = 8 * piece + 4 * lane_member()](int line) {
          const int query = 8 * line + lane_group();
          return load_four(queries.start + query * queries.pitch + channel,
                           query < queries.rows ? queries.columns - channel : 0, true);
        };
        split_left<Parts>(four(2 * strip), four(2 * strip + 1), &queries_[strip][piece]);
      }
      largest_[2 * strip] = largest_[2 * strip + 1] = -INFINITY;
    }
  }

  /// `masked` has a bit for each key whose score is replaced.
  __device__ void add_tile(const float* stage, const Biases& biases, float scale, uint32_t masked) {
    Scores scores = {};
    multiply_keys(stage, scores);
#pragma unroll
    for (int i = 0; i < kStrips * kKeyPieces; ++i) {
      float(&four)[4] = scores[i / kKeyPieces][i % kKeyPieces];
      const float4 bias = biases[i / kKeyPieces][i % kKeyPieces];
      four[0] = four[0] * scale + bias.x;
      four[1] = four[1] * scale + bias.y;
      four[2] = four[2] * scale + bias.z;
      four[3] = four[3] * scale + bias.w;
    }
    if (masked != 0) {
      const uint32_t own = masked >> 2 * lane_member();
#pragma unroll
      for (int line = 0; line < 2 * kStrips; ++line) {
        for_each_score(scores, line, [own](float& score, int key) {
          score = (own >> key & 1U) != 0 ? kMaskedScore * kLog2E : score;
        });
      }
    }
    float shrink[2 * kStrips];
#pragma unroll
    for (int line = 0; line < 2 * kStrips; ++line) {
      shrink[line] = exponentiate(scores, line);
    }
    multiply_values(stage + kTileKeys * Tile::kKeyPitch, scores, shrink);
  }

  /// `results` lie as the gates do.
  __device__ void store(const MatrixPart& gates, float* results) const {
    constexpr int kFours = Width / 16;
    const auto channel_of = [](int four) { return four / 2 * 32 + 2 * kRun * lane_member() + four % 2 * 4; };
    const auto offset_of = [&](int line, int four) { return (8 * line + lane_group()) * gates.pitch + channel_of(four); };
    const auto count_of = [&](int line, int four) {
      return 8 * line + lane_group() < gates.rows ? gates.columns - channel_of(four) : 0;
    };
    float4 loaded[2 * kStrips][kFours];
#pragma unroll
    for (int i = 0; i < 2 * kStrips * kFours; ++i) {
      loaded[i / kFours][i % kFours] =
          load_four(gates.start + offset_of(i / kFours, i % kFours), count_of(i / kFours, i % kFours), true);
    }
#pragma unroll
    for (int line = 0; line < 2 * kStrips; ++line) {
      const float share = quick_reciprocal(over_four_lanes(totals_[line], [](float a, float b) { return a + b; }));
#pragma unroll
      for (int four = 0; four < kFours; ++four) {
        const auto gated = [&](int i, float gate) {
          const int own = 4 * four + i;
          const float sum = sums_[line / 2][own / (2 * kRun) * kRun + own % kRun][line % 2 * 2 + own / kRun % 2];
          return sum * share * quick_reciprocal(1 + quick_exp2(-kLog2E * gate));
        };
        const float4 gate = loaded[line][four];
        store_four(results + offset_of(line, four), {gated(0, gate.x), gated(1, gate.y), gated(2, gate.z), gated(3, gate.w)},
                   count_of(line, four), true);
      }
    }
  }

 private:
  using Scores = float[kStrips][kKeyPieces][4];

  /// Calls `body(score, key)`, with keys counted from the lane's first.
  template <typename Body>
  __device__ static void for_each_score(Scores& scores, int line, const Body& body) {
#pragma unroll
    for (int i = 0; i < 2 * kKeyPieces; ++i) {
      body(scores[line / 2][i / 2][line % 2 * 2 + i % 2], i / 2 * kMmaColumns + i % 2);
    }
  }

  __device__ void multiply_keys(const float* keys, Scores& scores) const {
    const float* own = keys + lane_group() * Tile::kKeyPitch + 4 * lane_member();
#pragma unroll
    for (int piece = 0; piece < kChannelPieces; piece += 2) {
#pragma unroll
      for (int j = 0; j < kKeyPieces; ++j) {
        RightFragment<Parts> two[2];
        split_right<Parts>(*reinterpret_cast<const float4*>(own + j * kMmaColumns * Tile::kKeyPitch + 8 * piece), two);
#pragma unroll
        for (int i = 0; i < 2 * kStrips; ++i) {
          multiply_add(scores[i % kStrips][j], queries_[i % kStrips][piece + i / kStrips], two[i / kStrips]);
        }
      }
    }
  }

  /// Turns a line's scores into weights, and returns the factor for what has been summed before.
  __device__ float exponentiate(Scores& scores, int line) {
    float largest = largest_[line];
    for_each_score(scores, line, [&](float score, int /*key*/) { largest = fmaxf(largest, score); });
    largest = over_four_lanes(largest, [](float a, float b) { return fmaxf(a, b); });
    const float base = largest == -INFINITY ? 0 : largest;  // While every key is masked.
    const float shrink = quick_exp2(largest_[line] - base);
    largest_[line] = largest;
    float total = 0;
    for_each_score(scores, line, [&](float& score, int key) {
      score = quick_exp2(score - base);
      total = key == 0 ? score : total + score;
    });
    totals_[line] = totals_[line] * shrink + total;
    return shrink;
  }

  __device__ static void load_run(const float* source, float (&run)[kRun]) {
    using Vector = std::conditional_t<kRun == 4, float4, float2>;
    *reinterpret_cast<Vector*>(run) = *reinterpret_cast<const Vector*>(source);
  }

  __device__ void multiply_values(const float* values, const Scores& weights, const float (&shrink)[2 * kStrips]) {
    float chain[kStrips][kChannelPieces][4];
    const auto for_each_sum = [&](const auto& body) {
#pragma unroll
      for (int i = 0; i < kStrips * kChannelPieces * 4; ++i) {
        const int strip = i / 4 / kChannelPieces;
        const int piece = i / 4 % kChannelPieces;
        body(sums_[strip][piece][i % 4], chain[strip][piece][i % 4], shrink[2 * strip + i % 4 / 2]);
      }
    };
    for_each_sum([](float sum, float& link, float factor) { link = Parts == 1 ? sum * factor : 0; });
    const float* own = values + 2 * lane_member() * Tile::kValuePitch + kRun * lane_group();
#pragma unroll
    for (int j = 0; j < kKeyPieces; ++j) {
      LeftFragment<Parts> left[kStrips];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        const float(&four)[4] = weights[strip][j];
        left[strip] = LeftFragment<Parts>::of({four[0], four[2], four[1], four[3]});
      }
#pragma unroll
      for (int piece = 0; piece < kChannelPieces; piece += kRun) {
        alignas(16) float first[kRun];
        alignas(16) float second[kRun];
        load_run(own + j * kMmaColumns * Tile::kValuePitch + 8 * piece, first);
        load_run(own + (j * kMmaColumns + 1) * Tile::kValuePitch + 8 * piece, second);
#pragma unroll
        for (int i = 0; i < kRun * kStrips; ++i) {
          multiply_add(chain[i % kStrips][piece + i / kStrips], left[i % kStrips],
                       RightFragment<Parts>::of({first[i / kStrips], second[i / kStrips]}));
        }
      }
    }
    for_each_sum([](float& sum, float link, float factor) { sum = Parts == 1 ? link : sum * factor + link; });
  }

  LeftFragment<Parts> queries_[kStrips][kChannelPieces];
  float sums_[kStrips][kChannelPieces][4] = {};
  float largest_[2 * kStrips];
  float totals_[2 * kStrips] = {};  ///< This lane's share of the weights.
};

template <int Width, int Parts, typename Tile = Tiling<Width, Parts>>
__global__ void __launch_bounds__(Tile::kRows* Tile::kRowThreads, Tile::kResidentBlocks)
    attend_kernel(const __grid_constant__ Work work) {
  extern __shared__ __align__(128) float rings[];
  admit_next_kernel();
  const Stages& stages = work.stages;
  const auto thread = static_cast<int>(threadIdx.x);
  const int lane = thread % kWarpThreads;
  const int size = work.size.value();
  const auto [rest, run] = work.query_runs.divide(static_cast<int>(blockIdx.x));
  const auto [row_group, head] = work.heads.divide(rest);
  const int any_row = row_group * Tile::kRows + thread / Tile::kRowThreads;
  const auto [sample, row] = work.size.divide(min(any_row, work.rows - 1));
  const int first_query = run * Tile::kBlockQueries + thread % Tile::kRowThreads / kWarpThreads * Tile::kStrips * kMmaRows;
  const bool has_queries = any_row < work.rows && first_query < size;
  const int64_t row_start = pair_at(stages.problem, sample, row, 0) * stages.problem.channels + head * work.width;
  const auto from = [&](const float* tensor, int first) {
    return MatrixPart{tensor + row_start + first * work.pitch, work.pitch, size - first, work.width};
  };
  float* ring = rings + thread / Tile::kRowThreads * kStages * Tile::kStageFloats;
  int filled = 0;
  const auto start_stage = [&](int key) {
    if (float* stage = ring + filled * Tile::kStageFloats; key < size) {
      start_tile_copy<kTileKeys, Width, Tile::kKeyPitch, Tile::kRowThreads, 4>(stage, from(stages.keys, key));
      start_tile_copy<kTileKeys, Width, Tile::kValuePitch, Tile::kRowThreads, 4>(stage + kTileKeys * Tile::kKeyPitch,
                                                                                 from(stages.values, key));
    }
    commit_copies();
    filled = filled + 1 == kStages ? 0 : filled + 1;
  };
  const auto is_hidden = [&, sample = sample, row = row](int key) {
    return work.masks_rows && key < size && is_masked(stages.operands, pair_at(stages.problem, sample, row, key));
  };
  // A warp without queries reads the biases of the first.
  const float4* own_biases = reinterpret_cast<const float4*>(stages.bias_at(sample, head, has_queries ? first_query : 0, 0)) + lane;
  const int strip_vectors = stages.padded_size * kMmaRows / 4;

  await_earlier_kernel();
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) {
    start_stage(stage * kTileKeys);
  }
  WarpAttention<Width, Parts> attention(from(stages.queries, has_queries ? first_query : size));
#pragma unroll 1
  for (int key = 0; key < size; key += kTileKeys, own_biases += kKeyPieces * kWarpThreads) {
    typename WarpAttention<Width, Parts>::Biases biases;
#pragma unroll
    for (int i = 0; i < Tile::kStrips * kKeyPieces; ++i) {
      biases[i / kKeyPieces][i % kKeyPieces] = own_biases[i / kKeyPieces * strip_vectors + i % kKeyPieces * kWarpThreads];
    }
    const bool hidden = is_hidden(key + lane);
    wait_for_copies<kStages - 2>();
    __syncthreads();
    start_stage(key + (kStages - 1) * kTileKeys);
    if (has_queries) {
      attention.add_tile(ring + filled * Tile::kStageFloats, biases, work.scale, __ballot_sync(~0U, hidden));
    }
  }
  if (has_queries) {
    attention.store(from(stages.gates, first_query), stages.queries + row_start + first_query * work.pitch);
  }
}

template <int Width, int Parts>
void launch_attention(const Stages& stages, const Target& target, cudaStream_t stream) {
  using Tile = Tiling<Width, Parts>;
  const Problem& problem = stages.problem;
  const auto size = static_cast<int>(problem.size);
  const Work work{
      .stages = stages,
      .query_runs = Divisor(ceil_div(size, Tile::kBlockQueries)),
      .heads = Divisor(static_cast<int>(problem.heads)),
      .size = Divisor(size),
      .width = static_cast<int>(problem.head_channels()),
      .rows = static_cast<int>(problem.batch * size),
      .pitch = pair_at(problem, 0, 0, 1) * problem.channels,
      .scale = static_cast<float>(std::numbers::log2e / std::sqrt(static_cast<double>(problem.head_channels()))),
      .masks_rows = problem.masking == Masking::kRowKey,
  };
  const Grid grid{
      .blocks = dim3(ceil_div(work.rows, Tile::kRows) * work.heads.value() * work.query_runs.value()),
      .threads = Tile::kRows * Tile::kRowThreads,
      .shared_bytes = Tile::kRows * kStages * Tile::kStageFloats * int{sizeof(float)},
      .overlaps = true,
  };
  launch(attend_kernel<Width, Parts>, grid, target, stream, work);
}

template <int Parts>
void choose_width(const Stages& stages, const Target& target, cudaStream_t stream) {
  if (stages.problem.head_channels() <= 16) {
    launch_attention<16, Parts>(stages, target, stream);
  } else if (stages.problem.head_channels() <= 32) {
    launch_attention<32, Parts>(stages, target, stream);
  } else {
    launch_attention<kWidestHead, Parts>(stages, target, stream);
  }
}

}  // namespace

void attend(const Stages& stages, const Target& target, cudaStream_t stream) {
  (stages.problem.accuracy == Accuracy::kFp32 ? choose_width<2> : choose_width<1>)(stages, target, stream);
}

}  // namespace assay::kernels::triangle_attention
