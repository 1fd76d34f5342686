// What the core's forward kernels share: the online softmax, and the way from a row's accumulators to its output.
#pragma once

#include <cfloat>

#include "assay/kernels/triangle_attention/core_block.cuh"

namespace assay::kernels::triangle_attention::core {

/// Turns products into scores. `words` is the lane's first vector of the mask.
template <int Count>
__device__ void score_all(float (&scores)[Count], float scale, const float (&biases)[Count], const uint4* words) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    scores[i] = score_of(scores[i], scale, biases[i], word_for(words[i / 8 * 4], i));
  }
}

/// Of a lane's two queries. Each lane of a quad holds a part of the sum.
struct OnlineSoftmax {
  // Finite, so that keys at minus infinity weigh nothing even before there is another.
  float row_max[2] = {-FLT_MAX, -FLT_MAX};
  float row_sum[2] = {};

  /// Turns scores into weights. `keys` are left from the first of them on. The maximum is raised, and the output
  /// rescaled, only if a weight of the warp would exceed 2^kSlack. After the first step that is rare.
  template <int Count, int Outputs>
  __device__ void update(float (&scores)[Count], float (&output)[Outputs], int keys) {
    const float2 largest = largest_of(scores);
    if (__any_sync(~0U, keys < 2 * Count || largest.x - row_max[0] > kSlack || largest.y - row_max[1] > kSlack)) {
      raise(scores, output, keys);
    }
    add(weigh(scores, [&](int i, float first, float second) {
      scores[i] = first;
      scores[i + 1] = second;
    }));
  }

  /// The same, into a 16-bit A operand. The scores are kept, so it need not look for their maximum first: it starts
  /// again if the weights turn out too large.
  template <DType Type, int Count, int Outputs>
  __device__ void update(uint32_t (&weights)[Count / 8][4], float (&scores)[Count], float (&output)[Outputs],
                         int keys) {
    const auto pack = [&](int i, float first, float second) { weights[i / 8][i / 2 % 4] = pack2(first, second, Type); };
    float2 sums = weigh(scores, pack);
    if (__any_sync(~0U, keys < 2 * Count || fmaxf(sums.x, sums.y) > (Count << (kSlack - 1)))) {
      raise(scores, output, keys);
      sums = weigh(scores, pack);
    }
    add(sums);
  }

  /// The same without a maximum, for bfloat16, which has the range of float32. `settle` must follow the last.
  template <int Count>
  __device__ void update_unshifted(uint32_t (&weights)[Count / 8][4], const float (&scores)[Count]) {
    add(OnlineSoftmax{{0, 0}}.weigh(scores, [&](int i, float first, float second) {
      weights[i / 8][i / 2 % 4] = pack2(first, second, DType::kBFloat16);
    }));
  }

  /// Returns whether nothing has left that range. If so, the sum's exponent takes the place of the maximum.
  template <int Outputs>
  [[nodiscard]] __device__ bool settle(float (&output)[Outputs]) {
    // Below it, the products of the weights with small values could underflow.
    constexpr float kLeastSum = 0x1p-24F;
    constexpr int kFractionBits = 23;
    constexpr int kBias = 127;
    bool is_in_range = true;
    float zero_if_finite = 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = warp_reduce_sum<1, 4>(row_sum[half]);
      const int exponent = (__float_as_int(sum) >> kFractionBits) - kBias;
      const float rescale = __uint_as_float(static_cast<uint32_t>(kBias - exponent) << kFractionBits);
      is_in_range = is_in_range && sum >= kLeastSum && sum <= 0x1p100F;
      row_max[half] = static_cast<float>(exponent);
      row_sum[half] *= rescale;
#pragma unroll
      for (int i = 0; i < Outputs / 2; ++i) {
        float& value = output[i / 2 * 4 + 2 * half + i % 2];
        value *= rescale;
        zero_if_finite = fmaf(value, 0, zero_if_finite);
      }
    }
    return is_in_range && zero_if_finite == 0;
  }

 private:
  static constexpr int kSlack = 6;

  /// Calls `take(i, first, second)` for each pair of weights, and returns their sums.
  template <int Count, typename Take>
  __device__ float2 weigh(const float (&scores)[Count], const Take& take) const {
    float sums[2];
#pragma unroll
    for (int i = 0; i < Count; i += 2) {
      const float first = ex2_approx(scores[i] - row_max[i / 2 % 2]);
      const float second = ex2_approx(scores[i + 1] - row_max[i / 2 % 2]);
      sums[i / 2 % 2] = i < 4 ? first + second : sums[i / 2 % 2] + (first + second);
      take(i, first, second);
    }
    return {sums[0], sums[1]};
  }

  __device__ void add(float2 sums) {
    row_sum[0] += sums.x;
    row_sum[1] += sums.y;
  }

  /// Also hides the padding.
  template <int Count, int Outputs>
  __device__ void raise(float (&scores)[Count], float (&output)[Outputs], int keys) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      scores[i] = i / 4 * kMmaN + i % 2 < keys - 2 * thread_in_group() ? scores[i] : -INFINITY;
    }
    const float2 largest = largest_of(scores);
    raise_half<0>(largest.x, output);
    raise_half<1>(largest.y, output);
  }

  template <int Count>
  __device__ static float2 largest_of(const float (&scores)[Count]) {
    float largest[2] = {fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3])};
#pragma unroll
    for (int i = 4; i < Count; i += 2) {
      largest[i / 2 % 2] = fmaxf(largest[i / 2 % 2], fmaxf(scores[i], scores[i + 1]));
    }
    return {largest[0], largest[1]};
  }

  template <int Half, int Outputs>
  __device__ void raise_half(float largest, float (&output)[Outputs]) {
    const float raised = warp_reduce_max<1, 4>(fmaxf(largest, row_max[Half]));
    const float rescale = ex2_approx(row_max[Half] - raised);
    row_max[Half] = raised;
    row_sum[Half] *= rescale;
#pragma unroll
    for (int i = 2 * Half; i < Outputs; i += 4) {
      output[i] *= rescale;
      output[i + 1] *= rescale;
    }
  }
};

/// Takes rows of one head from their accumulators to the output. `IsVectorized` promises what Params may say.
template <typename T, int Width, bool IsVectorized = false>
class Epilogue {
 public:
  __device__ Epilogue(const Params& params, int head) : params_(params) {
    const auto* biases = static_cast<const T*>(params.operands.gate_bias);
    const auto channels = static_cast<int>(params.problem.channels);
    const int first = optimization_barrier(2 * thread_in_group());
#pragma unroll
    for (int i = 0; i < Width / 4; ++i) {
      const int channel = i / 2 * kMmaN + first + i % 2;
      gate_biases_[i] = biases != nullptr && channel < channels ? biases[head * channels + channel] : T{};
    }
  }

  /// Stores the output and the softmax of the tile of queries from `first` on.
  __device__ void store(const Place& place, int first, const Tile<T, kTileRows, Width>& gates,
                        const OnlineSoftmax& softmax, float (&output)[Width / 2]) const {
    const Problem& problem = params_.problem;
    const Operands& operands = params_.operands;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = warp_reduce_sum<1, 4>(softmax.row_sum[half]);
      const float share = rcp_approx(sum);
#pragma unroll
      for (int i = 2 * half; i < Width / 2; i += 4) {
        output[i] *= share;
        output[i + 1] *= share;
      }
      const int query = first + lane_row() + 8 * half;
      if (operands.softmax != nullptr && query < problem.queries && thread_in_group() == 0) {
        operands.softmax[number_of(problem, place) * problem.queries + query] = {softmax.row_max[half], sum};
      }
    }
    if (problem.is_gated) {
      apply(gates, output);
    }
    StridedMatrix<T> target = matrix_of<T>(params_, operands.output, place, first, problem.queries);
    target.is_vectorized = IsVectorized || target.is_vectorized;
    store_tile(target, output, 1);
  }

 private:
  struct alignas(2 * sizeof(T)) Pair {
    T values[2];
  };

  __device__ void apply(const Tile<T, kTileRows, Width>& gates, float (&output)[Width / 2]) const {
#pragma unroll
    for (int i = 0; i < Width / 2; i += 2) {
      const Pair pair =
          reinterpret_cast<const Pair&>(gates.at(i % 4 * 4, lane_row(), i / 4 * kMmaN + 2 * thread_in_group()));
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const float gate = static_cast<float>(pair.values[j]) + static_cast<float>(gate_biases_[i / 4 * 2 + j]);
        output[i + j] *= rcp_approx(1 + ex2_approx(-gate * std::numbers::log2e_v<float>));
      }
    }
  }

  const Params& params_;
  T gate_biases_[Width / 4];
};

}  // namespace assay::kernels::triangle_attention::core
