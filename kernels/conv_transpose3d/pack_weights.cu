// Packs the weights as the implicit GEMM's stages hold them, so that a bulk copy can load them as they are.
#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/sm80/math.cuh"
#include "assay/kernels/conv_transpose3d/layout.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

constexpr int kHalfChannels = kChunkChannels / 2;

/// A block packs one tap of one chunk. Its threads go by four inputs, output channel and half, and take turns at the
/// stacked taps.
__global__ void __launch_bounds__(kTileChannels* kChunkChannels)
    pack_kernel(const __grid_constant__ GemmLayout layout, const float* weight, float* packed) {
  if (layout.starts_early) {
    pdl_launch_dependents();
  }
  const auto block = static_cast<int>(blockIdx.x);
  const int taps = layout.kernel_taps();
  const auto [group, channel_tile] = layout.channel_tiles.divide(block / taps / layout.chunks);
  const auto in =
      static_cast<int>(block / taps % layout.chunks * kChunkChannels + threadIdx.z * kHalfChannels + threadIdx.x);
  const auto out = static_cast<int>(channel_tile * kTileChannels + threadIdx.y);
  const int64_t pair = (int64_t{group} * layout.group_in + in) * layout.group_out + out;
  const int part_floats = layout.stacked_taps * layout.tile_channels * kChunkChannels;
  for (int stacked = 0; stacked < layout.stacked_taps; ++stacked) {
    const bool exists = in < layout.group_in && out < layout.group_out;
    const float value = exists ? weight[(pair * layout.stacked_taps + stacked) * taps + block % taps] : 0;
    const unsigned row = (threadIdx.z * layout.stacked_taps + stacked) * layout.tile_channels + threadIdx.y;
    float* target = packed + int64_t{block} * layout.parts * part_floats + row * kHalfChannels + threadIdx.x;
    const float high = round_to_tf32(value);
    target[0] = high;
    if (layout.parts == 2) {
      target[part_floats] = round_to_tf32(value - high);
    }
  }
}

}  // namespace

void pack_weights(const GemmLayout& layout, const float* weight, void* packed, cudaStream_t stream) {
  const int blocks = layout.weight_sets.value() * layout.chunks * layout.kernel_taps();
  pack_kernel<<<blocks, dim3(kHalfChannels, layout.tile_channels, 2), 0, stream>>>(layout, weight,
                                                                                   static_cast<float*>(packed));
  check_cuda(cudaGetLastError(), "launching the weight packing");
}

}  // namespace assay::kernels::conv_transpose3d
