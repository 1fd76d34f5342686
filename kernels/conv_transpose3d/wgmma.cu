// The wgmma path: implicit_gemm.cuh, with an epilogue that adds the bias and stores each pass's outputs.
//
// A block owns tiles of 64 channels by 400 positions, or by 320 for 3xTF32. Shared memory holds only the pipeline. The
// epilogue stores straight from the accumulators: a thread holds pairs of neighbouring cells of two channels, so a quad
// fills a 32-byte sector.
#include "assay/kernels/common/choose_path.hpp"
#include "assay/kernels/common/optimization_barrier.cuh"
#include "assay/kernels/conv_transpose3d/implicit_gemm.cuh"
#include "assay/kernels/conv_transpose3d/paths.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

/// As many as the registers hold. One wgmma must fit the 128 that a thread is launched with, and 3xTF32 needs
/// the accumulators twice.
__host__ __device__ constexpr int group_positions(int parts) { return parts == 1 ? 200 : 160; }

#ifdef ASSAY_HOPPER

template <int Positions, DType Type>
struct StoreOutputs {
  using T = ElementOf<Type>;

  const GemmLayout& layout;
  const Operands& operands;
  Tile tile;

  /// Twice the offset of a pair of cells from the channel's start, plus 1 if its second exists; negative if neither
  /// does. The pitch is even, so a pair never straddles two rows.
  [[nodiscard]] __device__ int64_t place_of(const Pass& pass, int pair, int64_t volume) const {
    const GemmAxis& width = layout.width;
    const Cell cell = Cell::at(layout, tile.first_position + 2 * pair);
    const int d = cell.plane * layout.depth.stride + pass.depth;
    const int h = cell.row * layout.height.stride + pass.height;
    const int w = cell.column * width.stride + pass.width;
    if (cell.sample >= layout.batch || d >= layout.depth.output || h >= layout.height.output || w >= width.output) {
      return -1;
    }
    const int64_t offset = volume * (layout.groups * layout.group_out) * cell.sample +
                           int64_t{d * layout.height.output + h} * width.output + w;
    return 2 * offset + (w + width.stride < width.output ? 1 : 0);
  }

  /// Stores the accumulators if the warpgroup's positions are consecutive outputs, which need no address arithmetic.
  [[nodiscard]] __device__ bool store_as_one_run(const float (&acc)[Positions / 2]) const {
    const auto [sample, offset] = layout.sample_positions.divide(tile.first_position);
    if (!layout.positions_are_outputs || sample >= layout.batch ||
        offset + Positions > layout.sample_positions.value()) {
      return false;
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int channel = tile.first_channel + thread_channel() + 8 * i;
      const int overall = tile.group * layout.group_out + channel;
      const int64_t volume = int64_t{sample} * (layout.groups * layout.group_out) + overall;
      T* target = reinterpret_cast<T*>(operands.output) + volume * layout.sample_positions.value() +
                  (offset + thread_position());
      const auto store_all = [&](const auto& finish_value) {
#pragma unroll
        for (int j = 0; j < Positions / 8; ++j) {
          store_pair(target + 8 * j, {finish_value(acc[4 * j + 2 * i]), finish_value(acc[4 * j + 2 * i + 1])}, true,
                     true, 1);
        }
      };
      if (channel < layout.group_out && operands.bias == nullptr) {
        store_all([](float sum) { return sum; });
      } else if (channel < layout.group_out) {
        store_all([bias = load_as_float(operands.bias, overall, Type)](float sum) { return sum + bias; });
      }
    }
    return true;
  }

  /// All channels share their places, so each lane works out a few, and the warp shuffles them around.
  template <bool Aligned>
  __device__ void store(const Pass& pass, const float (&acc)[Positions / 2]) const {
    const auto lane = static_cast<int>(threadIdx.x) % kWarpSize;
    const int64_t volume = int64_t{layout.depth.output * layout.height.output} * layout.width.output;
    T* channels[2];
    float bias[2];
    bool exists[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int channel = tile.first_channel + thread_channel() + 8 * i;
      const int overall = tile.group * layout.group_out + channel;
      exists[i] = channel < layout.group_out;
      channels[i] = reinterpret_cast<T*>(operands.output) + overall * volume;
      bias[i] = exists[i] && operands.bias != nullptr ? load_as_float(operands.bias, overall, Type) : 0;
    }
    int64_t places = 0;
#pragma unroll
    for (int j = 0; j < Positions / 8; ++j) {
      if (j % 8 == 0) {
        places = place_of(pass, optimization_barrier(4 * j + lane), volume);
      }
      const int64_t place = __shfl_sync(~0U, places, j % 8 * 4 + lane % 4);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (exists[i] && place >= 0) {
          store_pair(channels[i] + (place >> 1), {acc[4 * j + 2 * i] + bias[i], acc[4 * j + 2 * i + 1] + bias[i]},
                     Aligned, (place & 1) != 0, layout.width.stride);
        }
      }
    }
  }

  __device__ void add(const Pass& pass, const float (&acc)[1][Positions / 2]) const {
    const bool is_empty = layout.depth.phases[pass.depth].taps == 0 || layout.height.phases[pass.height].taps == 0 ||
                          layout.width.phases[pass.width].taps == 0;
    if (is_empty || __all_sync(~0U, tile.first_channel + thread_channel() >= layout.group_out)) {
      return;
    }
    if (layout.width.stride == 1 && layout.width.output % 2 == 0 &&
        reinterpret_cast<uintptr_t>(operands.output) % (2 * sizeof(T)) == 0) {
      if (!store_as_one_run(acc[0])) {
        store<true>(pass, acc[0]);
      }
    } else {
      store<false>(pass, acc[0]);
    }
  }

  __device__ void finish() const {}
};

#endif

template <int Parts, DType Type>
__global__ void __launch_bounds__(kGemmThreads, 1)
    wgmma_kernel(const __grid_constant__ GemmLayout layout, const __grid_constant__ Operands operands) {
#ifdef ASSAY_HOPPER
  constexpr int kPositions = group_positions(Parts);
  run_gemm<kPositions, 1, Parts, Type>(
      layout, operands, [&](const Tile& tile) { return StoreOutputs<kPositions, Type>{layout, operands, tile}; });
#else
  __trap();  // A Hopper was given code for another card: build with the architecture 90a.
#endif
}

constexpr int kFillThreads = 256;
constexpr int kFillFloats = 16 * kFillThreads;

/// Phases without a tap would be stored a float here and a float there. This stores the bias in order, everywhere.
__global__ void __launch_bounds__(kFillThreads)
    fill_kernel(Operands operands, int64_t volumes, int64_t volume, int channels) {
  const auto runs = ceil_div<int64_t>(volume, kFillFloats);
  for (int64_t run = blockIdx.x; run < volumes * runs; run += gridDim.x) {
    const float bias = operands.bias == nullptr ? 0 : operands.bias[run / runs % channels];
    float* target = operands.output + run / runs * volume;
    const int64_t first = run % runs * kFillFloats;
    for (int64_t i = first + threadIdx.x; i < min(first + kFillFloats, volume); i += kFillThreads) {
      target[i] = bias;
    }
  }
}

std::optional<GemmLayout> layout_of(const Problem& problem, const Target& target) {
  const auto layout = plan_gemm(problem, {.group_positions = group_positions(is_3xtf32(problem) ? 2 : 1)}, target);
  return layout && (problem.dtype == DType::kFloat32 || !layout->has_empty_phase) ? layout : std::nullopt;
}

}  // namespace

std::optional<int64_t> wgmma_workspace_bytes(const Problem& problem, const Target& target) {
  const std::optional<GemmLayout> layout = layout_of(problem, target);
  return layout ? std::optional(layout->packed_bytes()) : std::nullopt;
}

void run_wgmma(const Problem& problem, bool is_adjoint, const Operands& operands, const Target& target,
               cudaStream_t stream) {
  using enum DType;
  GemmLayout layout = as_planned("conv_transpose3d", layout_of(problem, target));
  layout.is_adjoint = is_adjoint;
  if (layout.has_empty_phase) {
    const auto [batch, channels, depth, height, width] = unchecked_output_shape(problem);
    constexpr int kBlocksPerSm = 8;
    launch_kernel(fill_kernel, {.grid = dim3(kBlocksPerSm * target.multiprocessors), .threads = kFillThreads}, target,
                  stream, operands, batch * channels, depth * height * width, static_cast<int>(channels));
  }
  const std::array kernels{layout.parts == 1 ? wgmma_kernel<1, kFloat32> : wgmma_kernel<2, kFloat32>,
                           wgmma_kernel<1, kFloat16>, wgmma_kernel<1, kBFloat16>};
  launch_gemm(kernels[static_cast<size_t>(problem.dtype)], layout, target, operands, stream);
}

void run_wgmma(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  run_wgmma(plan.problem, false, operands, plan.target, stream);
}

}  // namespace assay::kernels::conv_transpose3d
