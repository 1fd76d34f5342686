// What the flash path's kernels hand to each other.
#pragma once

#include "assay/kernels/triangle_attention/paths.hpp"

namespace assay::kernels::triangle_attention {

/// Keys that a warp scores at once.
inline constexpr int kTileKeys = 32;
inline constexpr int kWidestHead = 64;

/// Biases lie as the tensor cores hold scores: in pieces of 16 queries by 8 keys, with four neighbours for each lane.
inline constexpr int kPieceBiases = 128;

/// All but the biases are shaped as the pairs. The normalized pairs wait in the output.
struct Stages {
  Problem problem;
  Operands operands;
  int padded_size;  ///< N, rounded up to whole tiles of keys.
  float* queries;   ///< The gated result takes their place.
  float* keys;
  float* values;
  float* gates;
  /// Times log2(e). Minus infinity in the padding, and where a `query_key` mask is zero.
  float* biases;

  [[nodiscard]] ASSAY_HOST_DEVICE float* bias_at(int sample, int head, int query, int key) const {
    const int64_t strip = (sample * problem.heads + head) * (padded_size / 16) + query / 16;
    const int lane = query % 8 * 4 + key % 8 / 2;
    return biases + (strip * (padded_size / 8) + key / 8) * kPieceBiases + (lane * 4 + query % 16 / 8 * 2 + key % 2);
  }
};

void normalize(const Stages& stages, const Target& target, cudaStream_t stream);

void attend(const Stages& stages, const Target& target, cudaStream_t stream);

}  // namespace assay::kernels::triangle_attention
