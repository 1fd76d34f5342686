// One warp's attention, with an online softmax in base 2, so that no score is ever stored.
//
// The warp holds its queries, their scores for one tile of keys, and their weighted sums in registers. The scores of
// one product are the left operand of the next just as they lie.
#pragma once

#include <numbers>

#include "assay/kernels/common/copies.cuh"
#include "assay/kernels/common/mma.cuh"
#include "assay/kernels/triangle_attention/flash.hpp"

namespace assay::kernels::triangle_attention {

/// Pitches in shared memory that keep the lanes of a load in different banks.
constexpr int key_pitch(int channels) { return channels % 32 == 0 ? channels + 16 : channels; }
constexpr int value_pitch(int channels) { return channels + 4; }

/// For a head padded to `Width` channels, and `Strips` of 16 queries. A lane's queries are its *lines*: two a strip.
template <int Width, int Strips, int KeyPitch, int ValuePitch, int Parts>
class WarpAttention {
  static constexpr float kLog2E = std::numbers::log2e_v<float>;
  static constexpr int kKeyPieces = kTileKeys / kMmaColumns;
  static constexpr int kChannelPieces = Width / kMmaColumns;
  /// Neighbouring channels go to so many different products, and so take one load.
  static constexpr int kRun = Width == 16 ? 2 : 4;

 public:
  using Biases = std::array<float4, size_t{Strips} * kKeyPieces>;

  /// From the bias of the warp's first query and the tile's first key.
  __device__ static Biases load_biases(const Stages& stages, const float* first) {
    const float4* own = reinterpret_cast<const float4*>(first) + threadIdx.x % kWarpThreads;
    Biases biases;
#pragma unroll
    for (int i = 0; i < Strips * kKeyPieces; ++i) {
      biases[i] = own[i / kKeyPieces * (stages.padded_size * kMmaRows / 4) + i % kKeyPieces * kWarpThreads];
    }
    return biases;
  }

  __device__ explicit WarpAttention(const MatrixPart& queries) {
#pragma unroll
    for (int strip = 0; strip < Strips; ++strip) {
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
  __device__ void add_tile(const float* keys, const float* values, const Biases& biases, float scale, uint32_t masked) {
    Scores scores = {};
    multiply_keys(keys, scores);
#pragma unroll
    for (int i = 0; i < Strips * kKeyPieces; ++i) {
      float (&four)[4] = scores[i / kKeyPieces][i % kKeyPieces];
      const float4 bias = biases[i];
      four[0] = four[0] * scale + bias.x;
      four[1] = four[1] * scale + bias.y;
      four[2] = four[2] * scale + bias.z;
      four[3] = four[3] * scale + bias.w;
    }
    if (masked != 0) {
      const uint32_t own = masked >> 2 * lane_member();
#pragma unroll
      for (int line = 0; line < 2 * Strips; ++line) {
        for_each_score(scores, line, [own](float& score, int key) {
          score = (own >> key & 1U) != 0 ? kMaskedScore * kLog2E : score;
        });
      }
    }
    float shrink[2 * Strips];
#pragma unroll
    for (int line = 0; line < 2 * Strips; ++line) {
      shrink[line] = exponentiate(scores, line);
    }
    multiply_values(values, scores, shrink);
  }

  /// `results` lie as the gates do.
  __device__ void store(const MatrixPart& gates, float* results) const {
    constexpr int kFours = Width / 16;
    // Lanes hold eight neighbouring channels of a wide head, and trade half of them for those of the next query.
    const auto query_of = [](int line, int four) {
      return 8 * line + (Width == 16 ? lane_group() : lane_group() / 2 * 2 + four % 2);
    };
    const auto channel_of = [](int four) {
      return four / 2 * 32 + 2 * kRun * lane_member() + (Width == 16 ? 0 : lane_group() % 2 * 4);
    };
    const auto offset_of = [&](int line, int four) { return query_of(line, four) * gates.pitch + channel_of(four); };
    const auto count_of = [&](int line, int four) {
      return query_of(line, four) < gates.rows ? gates.columns - channel_of(four) : 0;
    };
    float4 loaded[2 * Strips][kFours];
#pragma unroll
    for (int i = 0; i < 2 * Strips * kFours; ++i) {
      loaded[i / kFours][i % kFours] =
          load_four(gates.start + offset_of(i / kFours, i % kFours), count_of(i / kFours, i % kFours), true);
    }
#pragma unroll
    for (int line = 0; line < 2 * Strips; ++line) {
      const float share = quick_reciprocal(sum_over_lanes<1, 4>(totals_[line]));
      const auto means = [&](int four) {
        const auto mean = [&](int own) {
          return sums_[line / 2][own / (2 * kRun) * kRun + own % kRun][line % 2 * 2 + own / kRun % 2] * share;
        };
        return float4{mean(4 * four), mean(4 * four + 1), mean(4 * four + 2), mean(4 * four + 3)};
      };
      const auto store_gated = [&](int four, float4 v) {
        const auto gated = [](float value, float gate) {
          return value * quick_reciprocal(1 + quick_exp2(-kLog2E * gate));
        };
        const float4 g = loaded[line][four];
        store_four(results + offset_of(line, four),
                   {gated(v.x, g.x), gated(v.y, g.y), gated(v.z, g.z), gated(v.w, g.w)}, count_of(line, four), true);
      };
      if constexpr (Width == 16) {
        store_gated(0, means(0));
      } else {
#pragma unroll
        for (int four = 0; four < kFours; four += 2) {
          const auto [even, odd] = trade_rows(means(four), means(four + 1));
          store_gated(four, even);
          store_gated(four + 1, odd);
        }
      }
    }
  }

 private:
  using Scores = float[Strips][kKeyPieces][4];

  /// Calls `body(score, key)`, with keys counted from the lane's first.
  template <typename Body>
  __device__ static void for_each_score(Scores& scores, int line, const Body& body) {
#pragma unroll
    for (int i = 0; i < 2 * kKeyPieces; ++i) {
      body(scores[line / 2][i / 2][line % 2 * 2 + i % 2], i / 2 * kMmaColumns + i % 2);
    }
  }

  __device__ void multiply_keys(const float* keys, Scores& scores) const {
    const float* own = keys + lane_group() * KeyPitch + 4 * lane_member();
#pragma unroll
    for (int piece = 0; piece < kChannelPieces; piece += 2) {
#pragma unroll
      for (int j = 0; j < kKeyPieces; ++j) {
        RightFragment<Parts> two[2];
        split_right<Parts>(*reinterpret_cast<const float4*>(own + j * kMmaColumns * KeyPitch + 8 * piece), two);
#pragma unroll
        for (int i = 0; i < 2 * Strips; ++i) {
          multiply_add(scores[i % Strips][j], queries_[i % Strips][piece + i / Strips], two[i / Strips]);
        }
      }
    }
  }

  /// Turns a line's scores into weights, and returns the factor for what has been summed before.
  __device__ float exponentiate(Scores& scores, int line) {
    float largest = largest_[line];
    for_each_score(scores, line, [&](float score, int /*key*/) { largest = fmaxf(largest, score); });
    largest = max_over_lanes<1, 4>(largest);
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

  __device__ void multiply_values(const float* values, const Scores& weights, const float (&shrink)[2 * Strips]) {
    float chain[Strips][kChannelPieces][4];
    const auto for_each_sum = [&](const auto& body) {
#pragma unroll
      for (int i = 0; i < Strips * kChannelPieces * 4; ++i) {
        const int strip = i / 4 / kChannelPieces;
        const int piece = i / 4 % kChannelPieces;
        body(sums_[strip][piece][i % 4], chain[strip][piece][i % 4], shrink[2 * strip + i % 4 / 2]);
      }
    };
    for_each_sum([](float sum, float& link, float factor) { link = Parts == 1 ? sum * factor : 0; });
    const float* own = values + 2 * lane_member() * ValuePitch + kRun * lane_group();
#pragma unroll
    for (int j = 0; j < kKeyPieces; ++j) {
      LeftFragment<Parts> left[Strips];
#pragma unroll
      for (int strip = 0; strip < Strips; ++strip) {
        const float (&four)[4] = weights[strip][j];
        left[strip] = LeftFragment<Parts>::of({four[0], four[2], four[1], four[3]});
      }
#pragma unroll
      for (int piece = 0; piece < kChannelPieces; piece += kRun) {
        alignas(16) float first[kRun];
        alignas(16) float second[kRun];
        load_run(own + j * kMmaColumns * ValuePitch + 8 * piece, first);
        load_run(own + (j * kMmaColumns + 1) * ValuePitch + 8 * piece, second);
#pragma unroll
        for (int i = 0; i < kRun * Strips; ++i) {
          multiply_add(chain[i % Strips][piece + i / Strips], left[i % Strips],
                       RightFragment<Parts>::of({first[i / Strips], second[i / Strips]}));
        }
      }
    }
    for_each_sum([](float& sum, float link, float factor) { sum = Parts == 1 ? link : sum * factor + link; });
  }

  LeftFragment<Parts> queries_[Strips][kChannelPieces];
  float sums_[Strips][kChannelPieces][4] = {};
  float largest_[2 * Strips];
  float totals_[2 * Strips] = {};  ///< This lane's share of the weights.
};

}  // namespace assay::kernels::triangle_attention
