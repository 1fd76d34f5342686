// The rows path. The maximum is separable, so it is taken over depth and height first, and over width second.
//
// A warp owns a few consecutive output rows. For each, a lane loads the same 16 bytes from all the input rows under it,
// with all loads in flight together, and reduces them in registers. Shared memory holds the result: one row of column
// maxima for each output row. The lanes then pool that row along width, and their stores coalesce. Warps share nothing,
// so there is no __syncthreads.
//
// Input rows that several windows share are loaded again, from L1 or L2. That costs less than it seems: blocks are
// short and run in memory order, so the GPU as a whole reads device memory once, from front to back, at its full rate.
#include <algorithm>
#include <cmath>
#include <cuda/cmath>
#include <limits>

#include "assay/kernels/common/divisor.hpp"
#include "assay/kernels/common/error.hpp"
#include "assay/kernels/common/sm80/math.cuh"
#include "assay/kernels/common/sm80/warp.cuh"
#include "assay/kernels/max_pool3d/window.hpp"

namespace assay::kernels::max_pool3d {
namespace {

constexpr int kMaxWarps = 8;
constexpr int kSharedBytes = 48 * 1024;
constexpr int kVectorFloats = 4;

template <typename T, int Count>
struct alignas(sizeof(T) * Count) Vector {
  T items[Count];
};

struct Params {
  Axis depth;
  Axis height;
  Axis width;
  Divisor output_depth;
  Divisor output_height;
  Divisor output_width;
  Divisor row_vectors;
  int rows;
  int warp_rows;
  const float* input;
  float* output;
  int64_t* indices;
};

/// The input positions of one window along one axis, for a kernel of `Size` taps and a padding of at most 1. A window
/// cut short by a border repeats its last tap, which changes no maximum and spares the loads their predicates.
template <int Size>
struct Window {
  int taps[Size];

  __device__ Window(const Axis& axis, int window) {
    const auto dilation = static_cast<int>(axis.dilation);
    const int start = window * static_cast<int>(axis.stride) - static_cast<int>(axis.padding);
    const int last = min(start + (Size - 1) * dilation, static_cast<int>(axis.size) - 1);
    taps[0] = start < 0 ? start + dilation : start;
#pragma unroll
    for (int i = 1; i < Size; ++i) {
      taps[i] = taps[i - 1] + dilation <= last ? taps[i - 1] + dilation : taps[i - 1];
    }
  }
  [[nodiscard]] __device__ static constexpr int count() { return Size; }
  __device__ int operator[](int i) const { return taps[i]; }
};

/// The same for a kernel of any size.
template <>
struct Window<0> {
  Taps<int> taps;
  int dilation;

  __device__ Window(const Axis& axis, int window)
      : taps(taps_inside(axis, window)), dilation(static_cast<int>(axis.dilation)) {}
  [[nodiscard]] __device__ int count() const { return taps.count; }
  __device__ int operator[](int i) const { return taps.first + i * dilation; }
};

/// A warp's shared memory: for each column of each of its rows, the maximum so far and the input row it came from.
struct Columns {
  float* values;
  int* origins;
};

/// Pools `Floats` neighbouring columns of one output row over depth and height, into vector `slot` of `columns`.
template <int Size, int Floats, bool Indexed>
__device__ void pool_columns(const Params& params, int row, int vector, const Columns& columns, int slot) {
  const auto [plane, h] = params.output_height.divide(row);
  const auto [channel, d] = params.output_depth.divide(plane);
  const Window<Size> along_d(params.depth, d);
  const Window<Size> along_h(params.height, h);
  const auto height = static_cast<int>(params.height.size);
  const int row_vectors = params.row_vectors.value();
  const auto* source = reinterpret_cast<const Vector<float, Floats>*>(params.input) +
                       int64_t{channel} * (static_cast<int>(params.depth.size) * height * row_vectors);

  Vector<float, Floats> best;
  Vector<int, Floats> origin;
#pragma unroll
  for (int k = 0; k < Floats; ++k) {
    best.items[k] = -INFINITY;
    origin.items[k] = along_d[0] * height + along_h[0];
  }
#pragma unroll(Size > 0 ? Size : 1)
  for (int i = 0; i < along_d.count(); ++i) {
#pragma unroll(Size > 0 ? Size : 4)
    for (int j = 0; j < along_h.count(); ++j) {
      const int input_row = along_d[i] * height + along_h[j];
      const Vector<float, Floats> loaded = source[input_row * row_vectors + vector];
#pragma unroll
      for (int k = 0; k < Floats; ++k) {
        origin.items[k] = displaces(loaded.items[k], best.items[k]) ? input_row : origin.items[k];
        best.items[k] = max_nan(best.items[k], loaded.items[k]);
      }
    }
  }
  reinterpret_cast<Vector<float, Floats>*>(columns.values)[slot] = best;
  if constexpr (Indexed) {
    reinterpret_cast<Vector<int, Floats>*>(columns.origins)[slot] = origin;
  }
}

/// Pools the warp's columns along width, for its output number `output`, stored at `position`.
template <int Size, bool Indexed>
__device__ void pool_width(const Params& params, const Columns& columns, int output, int64_t position) {
  const auto width = static_cast<int>(params.width.size);
  const auto [row, w] = params.output_width.divide(output);
  const Window<Size> along_w(params.width, w);
  float best = -INFINITY;
  int best_index = std::numeric_limits<int>::max();
#pragma unroll(Size > 0 ? Size : 1)
  for (int k = 0; k < along_w.count(); ++k) {
    const float value = columns.values[row * width + along_w[k]];
    if constexpr (Indexed) {
      // Columns do not come in scan order, so the index decides: the lowest among equals, the highest among NaNs.
      const int index = columns.origins[row * width + along_w[k]] * width + along_w[k];
      const bool wins =
          isnan(value) ? !isnan(best) || index > best_index : value > best || (value == best && index < best_index);
      best_index = wins ? index : best_index;
    }
    best = max_nan(best, value);
  }
  params.output[position] = best;
  if constexpr (Indexed) {
    params.indices[position] = best_index;
  }
}

template <int Size, int Floats, bool Indexed>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize) rows_kernel(const __grid_constant__ Params params) {
  extern __shared__ float4 shared[];
  const auto lane = static_cast<int>(threadIdx.x);
  const auto first_row = static_cast<int>((blockIdx.x * blockDim.y + threadIdx.y) * params.warp_rows);
  const int rows = min(params.warp_rows, params.rows - first_row);
  if (rows <= 0) {
    return;
  }
  const int warp_floats = params.warp_rows * static_cast<int>(params.width.size);
  float* values = reinterpret_cast<float*>(shared) + threadIdx.y * warp_floats;
  const Columns columns{.values = values, .origins = reinterpret_cast<int*>(values + blockDim.y * warp_floats)};

#pragma unroll 1
  for (int slot = lane; slot < rows * params.row_vectors.value(); slot += kWarpSize) {
    const auto [row, vector] = params.row_vectors.divide(slot);
    pool_columns<Size, Floats, Indexed>(params, first_row + row, vector, columns, slot);
  }
  __syncwarp();
  const int64_t first_output = int64_t{first_row} * params.output_width.value();
#pragma unroll 1
  for (int output = lane; output < rows * params.output_width.value(); output += kWarpSize) {
    pool_width<Size, Indexed>(params, columns, output, first_output + output);
  }
}

using Kernel = void (*)(Params);

template <int Size>
Kernel kernel_of_size(bool vectors, bool indexed) {
  if (vectors) {
    return indexed ? rows_kernel<Size, kVectorFloats, true> : rows_kernel<Size, kVectorFloats, false>;
  }
  return indexed ? rows_kernel<Size, 1, true> : rows_kernel<Size, 1, false>;
}

Kernel kernel_for(const Problem& problem, bool vectors) {
  const int64_t size = problem.width.kernel;
  const bool cube = problem.depth.kernel == size && problem.height.kernel == size;
  if (cube && size == 2) {
    return kernel_of_size<2>(vectors, problem.return_indices);
  }
  if (cube && size == 3) {
    return kernel_of_size<3>(vectors, problem.return_indices);
  }
  return kernel_of_size<0>(vectors, problem.return_indices);
}

int64_t row_shared_bytes(const Problem& problem) {
  return problem.width.size * static_cast<int64_t>(sizeof(float) + (problem.return_indices ? sizeof(int) : 0));
}

/// With vector loads, the fewest rows that keep three quarters of the lanes busy: longer-lived warps drift apart, and
/// the rows that they share drop out of the caches. Single floats are bound by instructions, and spread a warp's
/// set-up over several passes.
int rows_per_warp(int row_vectors, bool vectors) {
  constexpr int kScalarPasses = 8;
  int rows = std::max((vectors ? 1 : kScalarPasses) * kWarpSize / row_vectors, 1);
  while (4 * rows * row_vectors < 3 * round_up(rows * row_vectors, kWarpSize)) {
    ++rows;
  }
  return rows;
}

/// Whether 32-bit arithmetic holds along this axis, and every window has a tap to start from.
bool suits(const Axis& axis, int64_t windows) {
  constexpr int64_t kMaxExtent = int64_t{1} << 28;
  if (std::max({axis.size, span_of(axis), axis.stride, axis.dilation}) > kMaxExtent) {
    return false;
  }
  for (int64_t window = 0; window < windows && window * axis.stride < axis.padding; ++window) {
    if (taps_inside(axis, window).count <= 0) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool rows_path_serves(const Plan& plan) {
  constexpr int64_t kMaxInt = std::numeric_limits<int>::max();
  const Problem& problem = plan.problem;
  const auto [batch, channels, depth, height, width] = plan.output_shape;
  return plan.target.is_ampere_or_newer() && is_contiguous(problem) && row_shared_bytes(problem) <= kSharedBytes &&
         problem.depth.size * problem.height.size * problem.width.size <= kMaxInt &&
         batch * channels * depth * height <= kMaxInt / 2 && suits(problem.depth, depth) &&
         suits(problem.height, height) && suits(problem.width, width);
}

void run_rows(const Plan& plan, const float* input, float* output, int64_t* indices, cudaStream_t stream) {
  const Problem& problem = plan.problem;
  const auto [batch, channels, depth, height, width] = plan.output_shape;
  const bool vectors = problem.width.size % kVectorFloats == 0 &&
                       reinterpret_cast<uintptr_t>(input) % sizeof(Vector<float, kVectorFloats>) == 0;
  const auto row_vectors = static_cast<int>(problem.width.size / (vectors ? kVectorFloats : 1));
  const Params params{
      .depth = problem.depth,
      .height = problem.height,
      .width = problem.width,
      .output_depth = Divisor(static_cast<int>(depth)),
      .output_height = Divisor(static_cast<int>(height)),
      .output_width = Divisor(static_cast<int>(width)),
      .row_vectors = Divisor(row_vectors),
      .rows = static_cast<int>(batch * channels * depth * height),
      .warp_rows = rows_per_warp(row_vectors, vectors),
      .input = input,
      .output = output,
      .indices = indices,
  };
  const auto warp_bytes = static_cast<int>(params.warp_rows * row_shared_bytes(problem));
  const int warps = std::min(kMaxWarps, kSharedBytes / warp_bytes);
  const int blocks = cuda::ceil_div(params.rows, warps * params.warp_rows);
  kernel_for(problem,
             vectors)<<<blocks, dim3(kWarpSize, warps), static_cast<size_t>(warps) * warp_bytes, stream>>>(params);
  check_cuda(cudaGetLastError(), "max_pool3d: launching the rows kernel");
}

}  // namespace assay::kernels::max_pool3d
