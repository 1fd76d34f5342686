// One thread packs one weight.
#include "assay/kernels/common/launch.cuh"
#include "assay/kernels/common/ptx.cuh"
#include "assay/kernels/conv_transpose3d/gemm_layout.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

constexpr int kHalfChannels = kChunkChannels / 2;
constexpr int kPartFloats = kTileChannels * kChunkChannels;

/// A block packs one tap of one chunk.
__global__ void __launch_bounds__(kPartFloats)
    pack_kernel(const __grid_constant__ GemmLayout layout, const float* weight, float* packed) {
  admit_next_kernel();
  const auto block = static_cast<int>(blockIdx.x);
  const auto thread = static_cast<int>(threadIdx.x);
  const int taps = layout.kernel_taps();
  const auto [group, channel_tile] = layout.channel_tiles.divide(block / taps / layout.chunks);
  const int in = block / taps % layout.chunks * kChunkChannels + thread / (kPartFloats / 2) * kHalfChannels +
                 thread % kHalfChannels;
  const int out = channel_tile * kTileChannels + thread / kHalfChannels % kTileChannels;
  const int64_t pair = (int64_t{group} * layout.group_in + in) * layout.group_out + out;
  const float value = in < layout.group_in && out < layout.group_out ? weight[pair * taps + block % taps] : 0;

  float* target = packed + int64_t{block} * layout.parts * kPartFloats + thread;
  const float high = round_to_tf32(value);
  target[0] = high;
  if (layout.parts == 2) {
    target[kPartFloats] = round_to_tf32(value - high);
  }
}

}  // namespace

void pack_weights(const GemmLayout& layout, const float* weight, void* packed, cudaStream_t stream) {
  const int blocks = layout.weight_sets.value() * layout.chunks * layout.kernel_taps();
  pack_kernel<<<blocks, kPartFloats, 0, stream>>>(layout, weight, static_cast<float*>(packed));
  check_cuda(cudaGetLastError(), "launching the weight packing");
}

}  // namespace assay::kernels::conv_transpose3d
