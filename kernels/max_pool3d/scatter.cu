// The backward pass for contiguous tensors.
//
// A block owns a contiguous tile of the input's gradient, and sums it in shared memory. It goes through the windows
// that reach the tile, and adds each one's gradient where its index points. Windows that could name the same element
// have different *colours*, and the colours take turns. So there are no atomics, and every sum has a fixed order.
#include <numeric>

#include "assay/kernels/common/divisor.hpp"
#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/shared_memory.cuh"
#include "assay/kernels/max_pool3d/maxima.cuh"

namespace assay::kernels::max_pool3d {
namespace {

constexpr int kMaxThreads = 256;
/// In 16 bits the instructions cost more than the traffic, and fewer threads leave fewer batches part empty.
constexpr int kHalfThreads = 192;
constexpr int kTileElements = 8192;
constexpr int kBatch = 3;

struct Side {
  int size = 0;
  int windows = 0;
  int padding = 0;
  int span = 0;
  Divisor stride{1};
  Divisor dilation{1};
  int colours = 1;
  int length = 0;  ///< Of a tile.
  Divisor tiles{1};
  Divisor each{1};  ///< The most windows of one colour that reach a tile.
};

struct Params {
  std::array<Side, 3> sides;
  int volumes = 0;  ///< Samples times channels.
  int tile_volumes = 1;
  bool has_vectors = false;
  Gradients gradients;
};

struct Range {
  int first;  ///< Of the tile.
  int count;
  int first_window;
  int end_window;

  __device__ Range(const Side& side, int tile) : first(tile * side.length), count(min(side.length, side.size - first)) {
    first_window = side.stride.divide(max(first + side.padding - side.span + side.stride.value(), 0)).quotient;
    end_window = min(side.stride.divide(first + count - 1 + side.padding).quotient + 1, side.windows);
  }

  /// In a tile of length 1 each colour is one window, and is left out if its taps step over the tile.
  template <typename Visit>
  __device__ void for_each_colour(const Side& side, const Visit& visit) const {
    int ahead = first + side.padding - first_window * side.stride.value();
#pragma unroll 1
    for (int colour = 0; colour < min(side.colours, end_window - first_window);
         ++colour, ahead -= side.stride.value()) {
      if (side.length > 1 || side.dilation.divide(ahead).remainder == 0) {
        visit(colour);
      }
    }
  }
};

template <typename T, typename Index>
__global__ void __launch_bounds__(kMaxThreads) scatter_kernel(const __grid_constant__ Params params) {
  const auto& [depth, height, width] = params.sides;
  const auto threads = static_cast<int>(blockDim.x);
  const auto thread = static_cast<int>(threadIdx.x);
  const auto [of_w, tile_w] = width.tiles.divide(static_cast<int>(blockIdx.x));
  const auto [of_h, tile_h] = height.tiles.divide(of_w);
  const auto [run, tile_d] = depth.tiles.divide(of_h);
  const Range along_d(depth, tile_d);
  const Range along_h(height, tile_h);
  const Range along_w(width, tile_w);
  const int volumes = min(params.tile_volumes, params.volumes - run * params.tile_volumes);
  const int first = (along_d.first * height.size + along_h.first) * width.size + along_w.first;
  const int each = along_d.count * along_h.count * along_w.count;
  const int64_t first_output = int64_t{run} * params.tile_volumes * (depth.windows * height.windows * width.windows);
  const Index* indices = static_cast<const Index*>(params.gradients.indices) + first_output;
  const T* gradients = static_cast<const T*>(params.gradients.output) + first_output;
  auto* sums = dynamic_shared<float>();
  for (int i = thread; 4 * i < volumes * each; i += threads) {
    dynamic_shared<float4>()[i] = {};
  }

  const int count = volumes * depth.each.value() * height.each.value() * width.each.value();
#pragma unroll 1
  for (int start = 0; start < count; start += kBatch * threads) {
    // Each is the first of a few windows with one of each colour, and has so many from it on along each axis.
    int starts[kBatch];
    int bases[kBatch];
    int3 lefts[kBatch];
#pragma unroll
    for (int n = 0; n < kBatch; ++n) {
      const auto [any_row, k] = width.each.divide(start + n * threads + thread);
      const auto [any_plane, j] = height.each.divide(any_row);
      const auto [volume, i] = depth.each.divide(any_plane);
      const int d = along_d.first_window + i * depth.colours;
      const int h = along_h.first_window + j * height.colours;
      const int w = along_w.first_window + k * width.colours;
      starts[n] = ((volume * depth.windows + d) * height.windows + h) * width.windows + w;
      bases[n] = volume * each;
      lefts[n] = {volume < volumes ? along_d.end_window - d : 0, along_h.end_window - h, along_w.end_window - w};
    }
    const auto add_colour = [&](int d, int h, int w) {
      const int shift = (d * height.windows + h) * width.windows + w;
      int targets[kBatch];
      T values[kBatch];
#pragma unroll
      for (int n = 0; n < kBatch; ++n) {
        const bool exists = d < lefts[n].x && h < lefts[n].y && w < lefts[n].z;
        targets[n] = exists ? static_cast<int>(indices[starts[n] + shift]) : -1;
        values[n] = exists ? gradients[starts[n] + shift] : T{};
      }
      __syncthreads();
#pragma unroll
      for (int n = 0; n < kBatch; ++n) {
        if (static_cast<unsigned>(targets[n] - first) < static_cast<unsigned>(each)) {
          sums[bases[n] + targets[n] - first] += static_cast<float>(values[n]);
        }
      }
    };
    along_d.for_each_colour(depth, [&](int d) {
      along_h.for_each_colour(height,
                              [&](int h) { along_w.for_each_colour(width, [&](int w) { add_colour(d, h, w); }); });
    });
  }
  __syncthreads();

  T* target = static_cast<T*>(params.gradients.input) +
              int64_t{run} * params.tile_volumes * (depth.size * height.size * width.size) + first;
  const int whole = params.has_vectors ? volumes * each / 4 * 4 : 0;
  for (int i = 4 * thread; i < whole; i += 4 * threads) {
    const float4 values = dynamic_shared<float4>()[i / 4];
    store4(target, i, kDTypeOf<T>, {values.x, values.y, values.z, values.w});
  }
  for (int i = whole + thread; i < volumes * each; i += threads) {
    target[i] = static_cast<T>(sums[i]);
  }
}

/// The least distance at whose multiples no two windows share a tap.
int colours_of(const Axis& axis, int64_t windows) {
  const int64_t apart = axis.dilation / std::gcd(axis.stride, axis.dilation);
  int64_t colours = 1;
  while (colours < windows && std::lcm(colours, apart) * axis.stride < span_of(axis)) {
    ++colours;
  }
  return static_cast<int>(colours);
}

template <typename T>
auto* kernel_for(bool has_narrow_indices) {
  return has_narrow_indices ? scatter_kernel<T, int> : scatter_kernel<T, int64_t>;
}

}  // namespace

bool try_scatter_backward(const Plan& plan, const Gradients& gradients, cudaStream_t stream) {
  constexpr int64_t kMaxCount = int64_t{1} << 30;
  const Problem& problem = plan.problem;
  const auto [batch, channels, planes, rows, columns] = plan.output_shape;
  if (!plan.target.is_ampere_or_newer() || problem.is_channels_last || !fits_32_bits(plan) ||
      batch * channels > kMaxCount) {
    return false;
  }
  Params params{.volumes = static_cast<int>(batch * channels), .gradients = gradients};
  const std::array axes{problem.depth, problem.height, problem.width};
  const int64_t volume = problem.depth.size * problem.height.size * problem.width.size;
  // Small problems take smaller tiles, and so more multiprocessors.
  const auto most = static_cast<int>(
      std::clamp<int64_t>(params.volumes * volume / plan.target.multiprocessors / 4, 1024, kTileElements));
  int room = most;
  int64_t blocks = 1;
  int64_t inner = 1;
  // Each tile starts at a sum of multiples of these.
  int64_t starts = 0;
  for (size_t i = axes.size(); i-- > 0;) {
    const auto size = static_cast<int>(axes[i].size);
    const auto stride = static_cast<int>(axes[i].stride);
    const auto span = static_cast<int>(span_of(axes[i]));
    const auto windows = static_cast<int>(plan.output_shape[2 + i]);
    const int length = room >= size ? size : (room >= stride ? room / stride * stride : std::max(room, 1));
    // Where tiles start at a window's start, no window that ends before reaches them.
    const int reaching = length % stride == 0 && axes[i].padding == 0 ? length / stride + (span - 1) / stride
                                                                      : (length + span - 2) / stride + 1;
    const int colours = length == 1 ? (span - 1) / stride + 1 : colours_of(axes[i], windows);
    params.sides[i] = {size,
                       windows,
                       static_cast<int>(axes[i].padding),
                       span,
                       Divisor(stride),
                       Divisor(static_cast<int>(axes[i].dilation)),
                       colours,
                       length,
                       Divisor(ceil_div(size, length)),
                       Divisor(ceil_div(std::min(reaching, windows), colours))};
    starts |= length < size ? inner * length : 0;
    blocks *= ceil_div(size, length);
    inner *= size;
    room /= size;
  }
  params.tile_volumes = std::clamp(room, 1, params.volumes);
  blocks *= ceil_div(params.volumes, params.tile_volumes);
  starts |= params.tile_volumes * volume;
  params.has_vectors = starts % 4 == 0 && reinterpret_cast<uintptr_t>(gradients.input) % sizeof(float4) == 0;
  if (blocks > kMaxCount || params.tile_volumes * planes * rows * columns > kMaxCount) {
    return false;
  }
  const std::array kernels{kernel_for<float>, kernel_for<__half>, kernel_for<__nv_bfloat16>};
  launch_kernel(kernels[static_cast<size_t>(problem.dtype)](problem.has_narrow_indices),
                {.grid = dim3(blocks),
                 .threads = problem.dtype == DType::kFloat32 ? kMaxThreads : kHalfThreads,
                 .shared_bytes = round_up(most, 4) * int{sizeof(float)}},
                plan.target, stream, params);
  return true;
}

}  // namespace assay::kernels::max_pool3d
