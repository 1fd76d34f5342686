// The two ways in which a warp of the cluster path multiplies h with its recurrent weights, and sends the new h.
//
// A is the weights of the warp's units. They stay in its registers as scaled fp16. B is h, which every block has in
// shared memory. Lane 4g + t gets the sums of sample t, for unit g % kUnits.
#pragma once

#include "assay/kernels/common/dtype.cuh"
#include "assay/kernels/common/sm80/mma_f16.cuh"
#include "assay/kernels/common/sm80/warp.cuh"

namespace assay::kernels::lstm {

inline constexpr int kBlockUnits = 32;
inline constexpr int kMaxSamples = 4;

/// For fp32. Both operands have a high and a low part. Those of each sample's h are two columns of B.
///
/// The lower 16 lanes get a unit's input and cell gates, and the upper ones its forget and output gates.
template <int Blocks>
class SplitProduct {
 public:
  static constexpr int kBlocks = Blocks;
  static constexpr int kUnits = 4;
  static constexpr int kSplits = 1;
  static constexpr int kKTiles = Blocks * kBlockUnits / 16;
  static constexpr int kLaneGates = 2;
  using Buffer = SplitHalf4[kKTiles][kMaxSamples][4];

  __device__ static int gate_of(int which) { return 2 * which + group_id() / kUnits; }
  __device__ static bool owns_state() { return group_id() >= kUnits; }
  /// The first of the lane's four weights in a tile.
  __device__ static int k_of(int tile) { return 16 * tile + 4 * thread_in_group(); }

  /// Where the h of warp number `warp` of the cluster lies, for the lane's sample.
  __device__ static void* place_of(Buffer& buffer, int warp) { return &buffer[warp / 4][thread_in_group()][warp % 4]; }

  __device__ static uint4 message_of(const float (&h)[kUnits], float scale) {
    const auto [high, low] = SplitHalf4::of({h[0], h[1], h[2], h[3]}, scale);
    return {high.x, high.y, low.x, low.y};
  }

  __device__ void set(int which, int tile, float4 values, float scale) {
    weights_[which][tile] = SplitHalf4::of(values, scale);
  }

  __device__ void multiply(const Buffer& h, float (&sums)[kLaneGates]) const {
    // Independent accumulators keep the tensor cores busy, and each takes few enough MMAs that its truncation is small.
    constexpr int kAccumulators = 4;
    uint2 b[kKTiles];
#pragma unroll
    for (int j = 0; j < kKTiles; ++j) {
      b[j] = (&h[j][group_id() / 2][thread_in_group()].high)[group_id() % 2];
    }
    float acc[kAccumulators][4] = {};
#pragma unroll
    for (int j = 0; j < kKTiles; ++j) {
      mma_m16n8k16_f16(acc[(j + kAccumulators / 2) % kAccumulators], weights_[0][j].low, weights_[1][j].low, b[j]);
      mma_m16n8k16_f16(acc[j % kAccumulators], weights_[0][j].high, weights_[1][j].high, b[j]);
    }
    const auto total = [&](int i) { return (acc[0][i] + acc[1][i]) + (acc[2][i] + acc[3][i]); };
    sums[0] = total(0) + total(1);
    sums[1] = total(2) + total(3);
  }

 private:
  SplitHalf4 weights_[kLaneGates][kKTiles];
};

/// For TF32 and 16 bits. Both operands are rounded, so twice the units fit, and a lane gets all four gates.
///
/// A sample's two columns of B hold different halves of its h. Two MMAs take the same B, each with the weights of one
/// half, and the other column of each is not used. That halves the loads from shared memory.
template <int Blocks>
class RoundedProduct {
 public:
  static constexpr int kBlocks = Blocks;
  static constexpr int kUnits = 8;
  /// So many warps share out the K of the same units. Those of the first part come first in the block.
  static constexpr int kSplits = ceil_div(Blocks, 8);
  static constexpr int kKTiles = Blocks * kBlockUnits / 16 / kSplits;
  static constexpr int kLaneGates = 4;
  using Buffer = uint4[kSplits * kKTiles / 4][kWarpSize];

  __device__ static int gate_of(int which) { return which; }
  __device__ static bool owns_state() { return true; }
  __device__ static int k_of(int tile) {
    return 16 * first_tile() + tile / 2 * 32 + 8 * thread_in_group() + tile % 2 * 4;
  }

  __device__ static void* place_of(Buffer& buffer, int warp) {
    return &buffer[warp / 8][8 * thread_in_group() + warp % 8];
  }

  __device__ static uint4 message_of(const float (&h)[kUnits], float scale) {
    const auto pair = [&](int i) { return pack2(h[i] * scale, h[i + 1] * scale, DType::kFloat16); };
    return {pair(0), pair(2), pair(4), pair(6)};
  }

  __device__ void set(int which, int tile, float4 values, float scale) {
    weights_[which][tile] = SplitHalf4::of(values, scale).high;
  }

  __device__ void multiply(const Buffer& h, float (&sums)[kLaneGates]) const {
    uint4 b[kKTiles / 4];
#pragma unroll
    for (int j = 0; j < kKTiles / 4; ++j) {
      b[j] = h[first_tile() / 4 + j][threadIdx.x % kWarpSize];
    }
    float acc[2][4][4] = {};
#pragma unroll
    for (int i = 0; i < 2 * kKTiles; ++i) {
      const int pair = i % 2;
      const int j = i / 2;
      const uint4 words = b[j / 4];
      mma_m16n8k16_f16(acc[pair][j % 4], weights_[2 * pair][j], weights_[2 * pair + 1][j],
                       j % 2 == 0 ? uint2{words.x, words.y} : uint2{words.z, words.w});
    }
#pragma unroll
    for (int gate = 0; gate < kLaneGates; ++gate) {
      const auto& own = acc[gate / 2];
      const int first = gate % 2 * 2;
      sums[gate] = (own[0][first] + own[1][first]) + (own[2][first + 1] + own[3][first + 1]);
    }
  }

 private:
  __device__ static int first_tile() {
    return kSplits == 1 ? 0 : static_cast<int>(threadIdx.x / (kBlockUnits / kUnits * kWarpSize)) * kKTiles;
  }

  uint2 weights_[kLaneGates][kKTiles];
};

}  // namespace assay::kernels::lstm
