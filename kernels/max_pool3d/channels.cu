// The channels path, for inputs whose channels are contiguous, and the backward pass for channels-last results.
//
// A thread owns 16 bytes of channels at one place of its result, and there is no shared memory. Forward, it scans the
// window. Backward, it scans the windows that hold its place, and adds the gradients of those whose index names it.
#include "assay/kernels/common/divisor.hpp"
#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/max_pool3d/maxima.cuh"

namespace assay::kernels::max_pool3d {
namespace {

constexpr int kThreads = 256;

struct Params {
  std::array<Axis, 3> axes;
  std::array<Divisor, 3> sizes;  ///< Of what the threads run over.
  std::array<int, 3> output_sizes;
  std::array<Divisor, 3> strides;
  std::array<Divisor, 3> dilations;
  /// Neighbouring threads take so many vectors of channels, then the places, and then the further vectors.
  Divisor lanes;
  Divisor runs;
  int count;
  int channels;
  int64_t sample_stride;
  std::array<int, 3> input_strides;
  bool is_channels_last;
  bool has_narrow_indices;
  Buffers buffers;
  const void* gradient;
};

struct Place {
  int sample;
  int channel;
  std::array<int, 3> at;
  int index;  ///< In its volume.

  __device__ Place(const Params& params, int thread, int count) {
    const auto [of_lane, lane] = params.lanes.divide(thread);
    const auto [any_row, column] = params.sizes[2].divide(of_lane);
    const auto [of_run, run] = params.runs.divide(any_row);
    const auto [any_plane, row] = params.sizes[1].divide(of_run);
    const auto [own_sample, plane] = params.sizes[0].divide(any_plane);
    sample = own_sample;
    channel = (run * params.lanes.value() + lane) * count;
    at = {plane, row, column};
    index = (plane * params.sizes[1].value() + row) * params.sizes[2].value() + column;
  }

  [[nodiscard]] __device__ static int volume(const Params& params) {
    return params.sizes[0].value() * params.sizes[1].value() * params.sizes[2].value();
  }
};

template <typename T, int Count, bool Indexed>
__global__ void __launch_bounds__(kThreads) channels_kernel(const __grid_constant__ Params params) {
  const auto thread = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  const Place place(params, thread, Count);
  if (thread >= params.count || place.channel >= params.channels) {
    return;
  }
  const auto& [depth, height, width] = params.axes;
  const Taps along_d = taps_inside(depth, place.at[0]);
  const Taps along_h = taps_inside(height, place.at[1]);
  const Taps along_w = taps_inside(width, place.at[2]);
  const T* source = static_cast<const T*>(params.buffers.input) + place.sample * params.sample_stride + place.channel;
  const auto index_of = [&](int d, int h) {
    return (d * static_cast<int>(height.size) + h) * static_cast<int>(width.size);
  };
  Maxima<T, Count, !Indexed && sizeof(T) == 2 && Count % 2 == 0> maxima(index_of(along_d.first, along_h.first) +
                                                                        along_w.first);
#pragma unroll 1
  for (int i = 0, d = along_d.first; i < along_d.count; ++i, d += static_cast<int>(depth.dilation)) {
    // Four loads are in flight together: of one row, or of two short ones.
    const int rows = width.kernel <= 2 ? 2 : 1;
#pragma unroll 1
    for (int j = 0; j < along_h.count; j += rows) {
#pragma unroll 1
      for (int first = 0; first < along_w.count; first += 4) {
        Vector<T, Count> values[4];
        int indices[4];
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          const int k = rows == 2 ? n % 2 : first + n;
          const int row = rows == 2 ? j + n / 2 : j;
          const int h = along_h.first + row * static_cast<int>(height.dilation);
          const int w = along_w.first + k * static_cast<int>(width.dilation);
          indices[n] = k < along_w.count && row < along_h.count ? index_of(d, h) + w : -1;
          if (indices[n] >= 0) {
            values[n] = load_vector<T, Count>(
                source + (d * params.input_strides[0] + h * params.input_strides[1] + w * params.input_strides[2]));
          }
        }
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          if (indices[n] >= 0) {
            maxima.add(values[n], indices[n]);
          }
        }
      }
    }
  }

  const int64_t volume = Place::volume(params);
  const auto store = [&]<typename U>(U* target, const Vector<U, Count>& values) {
    if (params.is_channels_last) {
      store_vector(target + (place.sample * volume + place.index) * params.channels + place.channel, values);
      return;
    }
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      target[(int64_t{place.sample} * params.channels + place.channel + k) * volume + place.index] = values.items[k];
    }
  };
  store(static_cast<T*>(params.buffers.output), maxima.values());
  if constexpr (Indexed) {
    if (params.has_narrow_indices) {
      store(static_cast<int*>(params.buffers.indices), maxima.origins());
    } else {
      Vector<int64_t, Count> wide;
#pragma unroll
      for (int k = 0; k < Count; ++k) {
        wide.items[k] = maxima.origins().items[k];
      }
      store(static_cast<int64_t*>(params.buffers.indices), wide);
    }
  }
}

/// Calls `visit` with each window that holds this place of the axis.
template <typename Visit>
__device__ void for_each_window(const Params& params, int axis, int place, const Visit& visit) {
  const int stride = params.strides[axis].value();
  const auto [last, rest] = params.strides[axis].divide(place + static_cast<int>(params.axes[axis].padding));
  const auto span = static_cast<int>(span_of(params.axes[axis]));
#pragma unroll 1
  for (int window = last, ahead = rest; window >= 0 && ahead < span; --window, ahead += stride) {
    if (window < params.output_sizes[axis] && params.dilations[axis].divide(ahead).remainder == 0) {
      visit(window);
    }
  }
}

/// Without `IsAligned`, a thread takes up to `Count` channels one by one, which still share the search for windows.
template <typename T, int Count, typename Index, bool IsAligned>
__global__ void __launch_bounds__(kThreads) channels_backward_kernel(const __grid_constant__ Params params) {
  const auto thread = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  if (thread >= params.count) {
    return;
  }
  const Place place(params, thread, Count);
  const auto& [planes, rows, columns] = params.output_sizes;
  const int own = params.channels - place.channel;
  float sums[Count] = {};
  for_each_window(params, 0, place.at[0], [&](int d) {
    for_each_window(params, 1, place.at[1], [&](int h) {
      for_each_window(params, 2, place.at[2], [&](int w) {
        const int64_t at =
            (int64_t{(place.sample * planes + d) * rows + h} * columns + w) * params.channels + place.channel;
        const Index* first_index = static_cast<const Index*>(params.buffers.indices) + at;
        const T* first_gradient = static_cast<const T*>(params.gradient) + at;
        Vector<Index, Count> indices{};
        Vector<T, Count> gradients{};
        if constexpr (IsAligned) {
          indices = *reinterpret_cast<const Vector<Index, Count>*>(first_index);
          gradients = load_vector<T, Count>(first_gradient);
        }
#pragma unroll
        for (int k = 0; k < Count; ++k) {
          if (!IsAligned && k < own) {
            indices.items[k] = first_index[k];
            gradients.items[k] = first_gradient[k];
          }
          sums[k] += static_cast<int>(indices.items[k]) == place.index ? static_cast<float>(gradients.items[k]) : 0;
        }
      });
    });
  });
  T* target =
      static_cast<T*>(params.buffers.output) +
      (IsAligned ? int64_t{thread} * Count
                 : (int64_t{place.sample} * Place::volume(params) + place.index) * params.channels + place.channel);
  Vector<T, Count> values;
#pragma unroll
  for (int k = 0; k < Count; ++k) {
    values.items[k] = static_cast<T>(sums[k]);
    if (!IsAligned && k < own) {
      target[k] = values.items[k];
    }
  }
  if constexpr (IsAligned) {
    store_vector(target, values);
  }
}

using Kernel = void (*)(Params);

constexpr int kUnalignedCount = 4;

template <typename T, int Count, bool IsAligned = true>
Kernel backward_kernel_of(const Problem& problem) {
  return problem.has_narrow_indices ? channels_backward_kernel<T, Count, int, IsAligned>
                                    : channels_backward_kernel<T, Count, int64_t, IsAligned>;
}

template <typename T, int Count>
Kernel kernel_of(const Problem& problem, bool is_backward) {
  if (is_backward) {
    return Count == 1 && problem.channels > 1 ? backward_kernel_of<T, kUnalignedCount, false>(problem)
                                              : backward_kernel_of<T, Count>(problem);
  }
  return problem.return_indices ? channels_kernel<T, Count, true> : channels_kernel<T, Count, false>;
}

template <typename T>
Kernel kernel_for(const Problem& problem, bool has_vectors, bool is_backward) {
  return has_vectors ? kernel_of<T, 16 / sizeof(T)>(problem, is_backward) : kernel_of<T, 1>(problem, is_backward);
}

/// The backward pass has a `gradient`, and its result is `buffers.output`.
void launch(const Plan& plan, const Buffers& buffers, const void* gradient, cudaStream_t stream) {
  const Problem& problem = plan.problem;
  const bool is_backward = gradient != nullptr;
  const auto strides = input_strides(problem);
  const auto shape = is_backward ? input_shape(problem) : plan.output_shape;
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  const int elements = 16 / bytes_of(problem.dtype);
  const int64_t steps = problem.channels | (is_backward ? 0 : strides[0] | strides[2] | strides[3] | strides[4]);
  const bool has_vectors =
      steps % elements == 0 &&
      (address(buffers.input) | address(buffers.output) | address(buffers.indices) | address(gradient)) % 16 == 0;
  const int unaligned = is_backward ? kUnalignedCount : 1;
  const auto vectors = ceil_div(static_cast<int>(problem.channels), has_vectors ? elements : unaligned);
  // For a contiguous result, a warp shares its loads and its stores out between channels and places.
  const int lanes = problem.is_channels_last ? vectors : std::min(vectors, has_vectors ? 4 : 8);
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  const auto divisors = [&](int64_t a, int64_t b, int64_t c) {
    return std::array{Divisor(narrow(a)), Divisor(narrow(b)), Divisor(narrow(c))};
  };
  const Params params{
      .axes = {problem.depth, problem.height, problem.width},
      .sizes = divisors(shape[2], shape[3], shape[4]),
      .output_sizes = {narrow(plan.output_shape[2]), narrow(plan.output_shape[3]), narrow(plan.output_shape[4])},
      .strides = divisors(problem.depth.stride, problem.height.stride, problem.width.stride),
      .dilations = divisors(problem.depth.dilation, problem.height.dilation, problem.width.dilation),
      .lanes = Divisor(lanes),
      .runs = Divisor(ceil_div(vectors, lanes)),
      .count = narrow(shape[0] * shape[2] * shape[3] * shape[4] * round_up(vectors, lanes)),
      .channels = narrow(problem.channels),
      .sample_stride = strides[0],
      .input_strides = {narrow(strides[2]), narrow(strides[3]), narrow(strides[4])},
      .is_channels_last = problem.is_channels_last,
      .has_narrow_indices = problem.has_narrow_indices,
      .buffers = buffers,
      .gradient = gradient,
  };
  const std::array kernels{kernel_for<float>, kernel_for<__half>, kernel_for<__nv_bfloat16>};
  launch_kernel(kernels[static_cast<size_t>(problem.dtype)](problem, has_vectors, is_backward),
                {.grid = dim3(ceil_div(params.count, kThreads)), .threads = kThreads}, plan.target, stream, params);
}

/// Whether there may be a thread for each element.
bool fits_threads(const Plan& plan, const std::array<int64_t, 5>& shape) {
  constexpr int64_t kMaxThreads = std::numeric_limits<int>::max() - kThreads;
  return plan.target.is_ampere_or_newer() && fits_32_bits(plan) &&
         shape[0] * round_up<int64_t>(shape[1], 8) * shape[2] * shape[3] * shape[4] <= kMaxThreads;
}

}  // namespace

bool channels_path_serves(const Plan& plan) {
  const auto strides = input_strides(plan.problem);
  const auto shape = input_shape(plan.problem);
  const double span = static_cast<double>(shape[2]) * static_cast<double>(strides[2]) +
                      static_cast<double>(shape[3]) * static_cast<double>(strides[3]) +
                      static_cast<double>(shape[4]) * static_cast<double>(strides[4]);
  return strides[1] == 1 && std::ranges::min(strides) >= 0 && span <= std::numeric_limits<int>::max() &&
         fits_threads(plan, plan.output_shape);
}

void run_channels(const Plan& plan, const Buffers& buffers, cudaStream_t stream) {
  launch(plan, buffers, nullptr, stream);
}

bool try_channels_backward(const Plan& plan, const Gradients& gradients, cudaStream_t stream) {
  if (!plan.problem.is_channels_last || !fits_threads(plan, input_shape(plan.problem)) ||
      !fits_threads(plan, plan.output_shape)) {
    return false;
  }
  launch(plan, {nullptr, gradients.input, const_cast<void*>(gradients.indices)}, gradients.output, stream);
  return true;
}

}  // namespace assay::kernels::max_pool3d
