// One warp's FlashAttention: S = Q Kᵀ, an online softmax in base 2, and O += P V, so that no score is ever stored.
//
// The warp holds in registers its fragments of Q, the scores for one tile of keys, the accumulators of O, and each
// row's running maximum and sum. K and V lie in shared memory. The accumulators of S serve as the A fragments of P
// without a shuffle, because V's rows are loaded in the matching order.
#pragma once

#include <array>
#include <cfloat>
#include <numbers>
#include <type_traits>

#include "assay/kernels/common/sm80/load_store.cuh"
#include "assay/kernels/common/sm80/mma_tf32.cuh"
#include "assay/kernels/triangle_attention/flash.hpp"

namespace assay::kernels::triangle_attention {

/// Pitches in shared memory that keep the lanes of a load in different banks.
constexpr int key_pitch(int channels) { return channels % 32 == 0 ? channels + 16 : channels; }
constexpr int value_pitch(int channels) { return channels + 4; }

/// For a head padded to `Width` channels, and `MTiles` M tiles of 16 queries. A lane has two rows of each M tile, and
/// `row` counts those. With `IsRounded`, K and V are TF32 numbers already.
template <int Width, int MTiles, int KeyPitch, int ValuePitch, int Parts, bool IsRounded = false>
class WarpAttention {
  static constexpr float kLog2E = std::numbers::log2e_v<float>;
  static constexpr int kKeyTiles = kTileKeys / kMmaN;
  static constexpr int kChannelTiles = Width / kMmaN;
  /// V's channels are permuted: so many neighbours go to different N tiles, and one vector load fetches them.
  static constexpr int kVectorWidth = Width == 16 ? 2 : 4;

 public:
  using Biases = std::array<float4, size_t{MTiles} * kKeyTiles>;

  /// From the bias of the warp's first query and the tile's first key.
  __device__ static Biases load_biases(const Stages& stages, const float* first) {
    const float4* own = reinterpret_cast<const float4*>(first) + threadIdx.x % kWarpSize;
    Biases biases;
#pragma unroll
    for (int i = 0; i < MTiles * kKeyTiles; ++i) {
      biases[i] = own[i / kKeyTiles * (stages.padded_size * kMmaM / 4) + i % kKeyTiles * kWarpSize];
    }
    return biases;
  }

  __device__ explicit WarpAttention(const MatrixView& queries) {
#pragma unroll
    for (int m = 0; m < MTiles; ++m) {
#pragma unroll
      for (int k = 0; k < kChannelTiles; k += 2) {
        const auto load = [&, channel = 8 * k + 4 * thread_in_group()](int row) {
          const int query = 8 * row + group_id();
          return load128(queries.start + query * queries.pitch + channel,
                         query < queries.rows ? queries.columns - channel : 0, true);
        };
        make_fragments_a<Parts>(load(2 * m), load(2 * m + 1), &q_[m][k]);
      }
      row_max_[2 * m] = row_max_[2 * m + 1] = -FLT_MAX;  // Finite, so that masked keys weigh nothing at first too.
    }
  }

  /// Attends to one more tile of keys. `masked` has a bit for each key whose score is replaced.
  __device__ void add_tile(const float* keys, const float* values, const Biases& biases, float scale, uint32_t masked) {
    Scores scores = {};
    gemm_qk(keys, scores);
#pragma unroll
    for (int i = 0; i < MTiles * kKeyTiles; ++i) {
      float (&s)[4] = scores[i / kKeyTiles][i % kKeyTiles];
      const float4 bias = biases[i];
      s[0] = s[0] * scale + bias.x;
      s[1] = s[1] * scale + bias.y;
      s[2] = s[2] * scale + bias.z;
      s[3] = s[3] * scale + bias.w;
    }
    if (masked != 0) {
      const uint32_t own = masked >> 2 * thread_in_group();
#pragma unroll
      for (int row = 0; row < 2 * MTiles; ++row) {
        for_each_score(scores, row, [own](float& score, int key) {
          score = (own >> key & 1U) != 0 ? kMaskedScore * kLog2E : score;
        });
      }
    }
    online_softmax(scores);
    gemm_pv(values, scores);
  }

  /// The epilogue: divides O by the row sums, gates it, and stores it. `results` has the layout of `gates`.
  __device__ void store(const MatrixView& gates, float* results) const {
    constexpr int kVectors = Width / 16;
    // Lanes hold eight neighbouring channels of a wide head, and exchange half of them for those of the next query.
    const auto query_of = [](int row, int vector) {
      return 8 * row + (Width == 16 ? group_id() : group_id() / 2 * 2 + vector % 2);
    };
    const auto channel_of = [](int vector) {
      return vector / 2 * 32 + 2 * kVectorWidth * thread_in_group() + (Width == 16 ? 0 : group_id() % 2 * 4);
    };
    const auto offset_of = [&](int row, int vector) {
      return query_of(row, vector) * gates.pitch + channel_of(vector);
    };
    const auto count_of = [&](int row, int vector) {
      return query_of(row, vector) < gates.rows ? gates.columns - channel_of(vector) : 0;
    };
    float4 loaded[2 * MTiles][kVectors];
#pragma unroll
    for (int i = 0; i < 2 * MTiles * kVectors; ++i) {
      loaded[i / kVectors][i % kVectors] =
          load128(gates.start + offset_of(i / kVectors, i % kVectors), count_of(i / kVectors, i % kVectors), true);
    }
#pragma unroll
    for (int row = 0; row < 2 * MTiles; ++row) {
      const float inverse_sum = rcp_approx(warp_reduce_sum<1, 4>(row_sum_[row]));
      const auto means = [&](int vector) {
        const auto mean = [&](int own) {
          return acc_o_[row / 2][own / (2 * kVectorWidth) * kVectorWidth + own % kVectorWidth]
                       [row % 2 * 2 + own / kVectorWidth % 2] *
                 inverse_sum;
        };
        return float4{mean(4 * vector), mean(4 * vector + 1), mean(4 * vector + 2), mean(4 * vector + 3)};
      };
      const auto store_gated = [&](int vector, float4 v) {
        const auto gated = [](float value, float gate) { return value * rcp_approx(1 + ex2_approx(-kLog2E * gate)); };
        const float4 g = loaded[row][vector];
        store128(results + offset_of(row, vector), {gated(v.x, g.x), gated(v.y, g.y), gated(v.z, g.z), gated(v.w, g.w)},
                 count_of(row, vector), true);
      };
      if constexpr (Width == 16) {
        store_gated(0, means(0));
      } else {
#pragma unroll
        for (int vector = 0; vector < kVectors; vector += 2) {
          const auto [even, odd] = transpose_row_pair(means(vector), means(vector + 1));
          store_gated(vector, even);
          store_gated(vector + 1, odd);
        }
      }
    }
  }

 private:
  using Scores = float[MTiles][kKeyTiles][4];

  /// Calls `body(score, key)`, with keys counted from the lane's first.
  template <typename Body>
  __device__ static void for_each_score(Scores& scores, int row, const Body& body) {
#pragma unroll
    for (int i = 0; i < 2 * kKeyTiles; ++i) {
      body(scores[row / 2][i / 2][row % 2 * 2 + i % 2], i / 2 * kMmaN + i % 2);
    }
  }

  __device__ static FragmentB<Parts> fragment_of(float first, float second) {
    return IsRounded ? FragmentB<Parts>{{{first, second}}} : FragmentB<Parts>::of({first, second});
  }

  __device__ void gemm_qk(const float* keys, Scores& scores) const {
    const float* own = keys + group_id() * KeyPitch + 4 * thread_in_group();
#pragma unroll
    for (int k = 0; k < kChannelTiles; k += 2) {
#pragma unroll
      for (int j = 0; j < kKeyTiles; ++j) {
        const float4 vector = *reinterpret_cast<const float4*>(own + j * kMmaN * KeyPitch + 8 * k);
        const FragmentB<Parts> b[] = {fragment_of(vector.x, vector.y), fragment_of(vector.z, vector.w)};
#pragma unroll
        for (int i = 0; i < 2 * MTiles; ++i) {
          mma_sync(scores[i % MTiles][j], q_[i % MTiles][k + i / MTiles], b[i / MTiles]);
        }
      }
    }
  }

  /// Turns scores into unnormalized probabilities. The maxima are raised, and O rescaled, only if one of the warp's
  /// would exceed 2^kSlack. After the first tile that is rare.
  __device__ void online_softmax(Scores& scores) {
    constexpr float kSlack = 6;
    float largest[2 * MTiles];
    bool exceeds = false;
#pragma unroll
    for (int row = 0; row < 2 * MTiles; ++row) {
      for_each_score(scores, row,
                     [&](float score, int key) { largest[row] = key == 0 ? score : fmaxf(largest[row], score); });
      exceeds |= largest[row] - row_max_[row] > kSlack;
    }
    if (__any_sync(~0U, exceeds)) {
#pragma unroll
      for (int row = 0; row < 2 * MTiles; ++row) {
        const float raised = warp_reduce_max<1, 4>(fmaxf(largest[row], row_max_[row]));
        const float rescale = ex2_approx(row_max_[row] - raised);
        row_max_[row] = raised;
        row_sum_[row] *= rescale;
#pragma unroll
        for (int i = 0; i < 2 * kChannelTiles; ++i) {
          acc_o_[row / 2][i / 2][row % 2 * 2 + i % 2] *= rescale;
        }
      }
    }
#pragma unroll
    for (int row = 0; row < 2 * MTiles; ++row) {
      float tile_sum = 0;
      for_each_score(scores, row, [&](float& score, int key) {
        score = ex2_approx(score - row_max_[row]);
        tile_sum = key == 0 ? score : tile_sum + score;
      });
      row_sum_[row] += tile_sum;
    }
  }

  __device__ static void load_vector(const float* source, float (&vector)[kVectorWidth]) {
    using Vector = std::conditional_t<kVectorWidth == 4, float4, float2>;
    *reinterpret_cast<Vector*>(vector) = *reinterpret_cast<const Vector*>(source);
  }

  __device__ void gemm_pv(const float* values, const Scores& probabilities) {
    float partial[MTiles][kChannelTiles][4];
    const auto for_each_acc = [&](const auto& body) {
#pragma unroll
      for (int i = 0; i < MTiles * kChannelTiles * 4; ++i) {
        const int m = i / 4 / kChannelTiles;
        const int n = i / 4 % kChannelTiles;
        body(acc_o_[m][n][i % 4], partial[m][n][i % 4]);
      }
    };
    for_each_acc([](float acc, float& part) { part = Parts == 1 ? acc : 0; });
    const float* own = values + 2 * thread_in_group() * ValuePitch + kVectorWidth * group_id();
#pragma unroll
    for (int j = 0; j < kKeyTiles; ++j) {
      FragmentA<Parts> p[MTiles];
#pragma unroll
      for (int m = 0; m < MTiles; ++m) {
        const float (&s)[4] = probabilities[m][j];
        p[m] = FragmentA<Parts>::of({s[0], s[2], s[1], s[3]});
      }
#pragma unroll
      for (int n = 0; n < kChannelTiles; n += kVectorWidth) {
        alignas(16) float first[kVectorWidth];
        alignas(16) float second[kVectorWidth];
        load_vector(own + j * kMmaN * ValuePitch + 8 * n, first);
        load_vector(own + (j * kMmaN + 1) * ValuePitch + 8 * n, second);
#pragma unroll
        for (int i = 0; i < kVectorWidth * MTiles; ++i) {
          mma_sync(partial[i % MTiles][n + i / MTiles], p[i % MTiles],
                   fragment_of(first[i / MTiles], second[i / MTiles]));
        }
      }
    }
    for_each_acc([](float& acc, float part) { acc = Parts == 1 ? part : acc + part; });
  }

  FragmentA<Parts> q_[MTiles][kChannelTiles];
  float acc_o_[MTiles][kChannelTiles][4] = {};
  float row_max_[2 * MTiles];
  float row_sum_[2 * MTiles] = {};  ///< This lane's share, which the epilogue reduces over the quad.
};

}  // namespace assay::kernels::triangle_attention
