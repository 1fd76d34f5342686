// The kernels that take weights into the order of the tma path's GEMM, and their gradient out of it.
#include "assay/kernels/common/dtype.cuh"
#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/shared_memory.cuh"
#include "assay/kernels/conv_transpose3d/packing.cuh"
#include "assay/kernels/conv_transpose3d/tma_layout.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

constexpr int kPackThreads = 128;
/// Of a thread: half a block of K.
constexpr int kPackChunks = kSlabChunks / 2;

/// Where a lane's accumulators have a column, so that each of its runs is whole.
__device__ int permuted(int column, int run) {
  const int own = column % run;
  return run <= 2 ? column : column / (4 * run) * (4 * run) + own / 2 * 8 + column / run % 4 * 2 + own % 2;
}

/// Neighbouring threads take neighbouring taps, and then channels of the result. Columns past the last are left as
/// they are, since their sums are never stored.
template <typename Element>
__global__ void __launch_bounds__(kPackThreads)
    pack_kernel(const __grid_constant__ TmaLayout layout, const Element* weight, uint4* packed, Divisor taps,
                int tile_columns) {
  constexpr int kChunkElements = kVectorBytes / sizeof(Element);
  pdl_launch_dependents();
  const auto index = static_cast<int>(blockIdx.x * kPackThreads + threadIdx.x);
  const auto [of_tap, tap] = taps.divide(index);
  const auto [half, n] = layout.channels.divide(of_tap);
  if (half < 2 * layout.blocks.value()) {
    const int size_n = layout.channels.value();
    const int size_k = layout.source.given.channels;
    const int first_k = half * kPackChunks * kChunkElements;
    const bool is_output = layout.result == Result::kOutput;
    const int step = (is_output ? size_n : 1) * taps.value();
    const Element* from = weight + (n * (is_output ? 1 : size_k) * taps.value() + tap + first_k * step);
    uint4 chunks[kPackChunks];
#pragma unroll
    for (int i = 0; i < kPackChunks; ++i) {
      chunks[i] = gather<Element>(true, [&, first = i * kChunkElements](int k) {
        return first + k < size_k - first_k ? from[(first + k) * step] : Element{};
      });
    }
    const auto& [depth, height, width] = layout.axes;
    const Tap d(depth, tap / width.kernel / height.kernel);
    const Tap h(height, tap / width.kernel % height.kernel);
    const Tap w(width, tap % width.kernel);
    // Each axis counts in one of the two, and has a single phase in the other.
    const auto index_in = [&](const Extent& phases) {
      return phases.index_of({0, min(d.phase, phases.planes.value() - 1), min(h.phase, phases.rows.value() - 1),
                              min(w.phase, phases.columns.value() - 1)});
    };
    const int merged = index_in(layout.merged);
    const int column =
        permuted(layout.has_channels_last() ? merged * size_n + n : n * layout.merged.count() + merged, layout.run);
    const int rank = (d.rank * height.phases[h.phase].taps + h.rank) * width.phases[w.phase].taps + w.rank;
    const int64_t block =
        layout.first_block_of(column / tile_columns, index_in(layout.passes)) + rank * layout.blocks.value() + half / 2;
#pragma unroll
    for (int i = 0; i < kPackChunks; ++i) {
      packed[block * tile_columns * kSlabChunks + swizzled(column % tile_columns, half % 2 * kPackChunks + i)] =
          chunks[i];
    }
  }
  if (index == 0) {
    pdl_wait();  // So this kernel ends only after the copy of the source.
  }
}

constexpr int kGatherThreads = 256;
constexpr int kGatherTaps = 64;
constexpr int kGatherPitch = kPanelSize + 1;

/// A block owns one input channel, one panel's output channels, and a run of taps.
__global__ void __launch_bounds__(kGatherThreads)
    gather_kernel(const __grid_constant__ TmaLayout layout, const float* parts, void* gradient, Divisor runs) {
  auto* sums = dynamic_shared<float>();
  const auto [of_run, run] = runs.divide(static_cast<int>(blockIdx.x));
  const auto [in, block] = layout.blocks.divide(of_run);
  const int first_tap = run * kGatherTaps;
  const int taps = min(layout.taps() - first_tap, kGatherTaps);
  const int outs = layout.source.given.channels;
  const int64_t pitch = layout.part_elements() / 4;
  constexpr int kRowThreads = kPanelSize / 4;
  pdl_wait();
#pragma unroll 4
  for (auto tap = static_cast<int>(threadIdx.x / kRowThreads); tap < taps; tap += kGatherThreads / kRowThreads) {
    const float4* own = reinterpret_cast<const float4*>(parts) + threadIdx.x % kRowThreads +
                        ((in * layout.taps() + first_tap + tap) * layout.blocks.value() + block) * kRowThreads;
    float4 sum = *own;
#pragma unroll 8
    for (int split = 1; split < layout.splits.value(); ++split) {
      const float4 part = own[split * pitch];
      sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
    }
    float* row = sums + tap * kGatherPitch + threadIdx.x % kRowThreads * 4;
    row[0] = sum.x;
    row[1] = sum.y;
    row[2] = sum.z;
    row[3] = sum.w;
  }
  __syncthreads();
  const int first = (in * outs + block * kPanelSize) * layout.taps() + first_tap;
  const unsigned count = min(outs - block * kPanelSize, kPanelSize) * taps;
  for (unsigned i = threadIdx.x; i < count; i += kGatherThreads) {
    const unsigned out = i / taps;
    const unsigned tap = i % taps;
    store_from_float(gradient, first + out * layout.taps() + tap, layout.result_dtype, sums[tap * kGatherPitch + out]);
  }
}

}  // namespace

void pack_tma_weights(const TmaLayout& layout, const void* weight, void* packed, bool pdl, const Target& target,
                      cudaStream_t stream) {
  const int count = 2 * layout.blocks.value() * layout.channels.value() * layout.taps();
  by_size(layout.dtype, [&]<typename Element>(Element /*bits*/) {
    launch_kernel(pack_kernel<Element>,
                  {.grid = dim3(ceil_div(count, kPackThreads)), .threads = kPackThreads, .pdl = pdl}, target, stream,
                  layout, static_cast<const Element*>(weight), static_cast<uint4*>(packed), Divisor(layout.taps()),
                  kTmaTiles[layout.tile].columns);
  });
}

void gather_weight_gradient(const TmaLayout& layout, const float* parts, void* gradient, const Target& target,
                            cudaStream_t stream) {
  const int runs = ceil_div(layout.taps(), kGatherTaps);
  const LaunchConfig config{.grid = dim3(layout.rows() * layout.blocks.value() * runs),
                            .threads = kGatherThreads,
                            .shared_bytes = std::min(layout.taps(), kGatherTaps) * kGatherPitch * int{sizeof(float)},
                            .pdl = true};
  launch_kernel(gather_kernel, config, target, stream, layout, parts, gradient, Divisor(runs));
}

}  // namespace assay::kernels::conv_transpose3d
