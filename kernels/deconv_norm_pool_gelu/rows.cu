// A *crew* of up to 32 lanes owns one row of outputs, and goes through the rows under it. Registers hold up to four of
// those at a time, and each column's sum over them. Shared memory holds a row for each crew, through which the columns
// meet their windows.
//
// The CPU, and rows too wide for the registers, take one thread a row of outputs.
#include <bit>

#include "assay/kernels/common/divisor.hpp"
#include "assay/kernels/common/dtype.cuh"
#include "assay/kernels/common/for_each.cuh"
#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/shared_memory.cuh"
#include "assay/kernels/common/sm80/load_store.cuh"
#include "assay/kernels/deconv_norm_pool_gelu/row_place.cuh"

namespace assay::kernels::deconv_norm_pool_gelu {
namespace {

constexpr int kThreads = 256;
constexpr int kNarrow = 8;
constexpr int kWide = kMaxCrewWidth / 32;

struct Params {
  Rows rows;
  Divisor slab_rows;
  Divisor slab_planes;
  Divisor channels;
  Divisor window;
  Divisor pool_rows;
  int rows_under;
  float share;  ///< Of a value in its window's mean.
  int lanes;
  bool is_aligned;
};

/// A lane holds `Count` columns, in vectors of four.
template <DType Type, int Count>
class Crew {
 public:
  __device__ explicit Crew(const Params& params)
      : params_(params),
        rows_(params.rows),
        width_(static_cast<int>(rows_.width)),
        lane_(static_cast<int>(threadIdx.x) & (params.lanes - 1)),
        shared_(dynamic_shared<float>() + (threadIdx.x - lane_) * Count) {
    for_each_column([&](int i, int column) {
      gains_[i] = column < width_ ? load_as_float(rows_.buffers.gain, column, Type) : 0;
      shifts_[i] = column < width_
                       ? load_as_float(rows_.buffers.shift, column, Type) * static_cast<float>(params.rows_under)
                       : 0;
    });
  }

  template <bool IsBackward>
  __device__ void run() {
    const int crews = kThreads / params_.lanes;
    const auto count = static_cast<int>(rows_.count());
    for (auto first = static_cast<int>(blockIdx.x) * crews; first < count;
         first += static_cast<int>(gridDim.x) * crews) {
      // A crew past the end only keeps its warp company.
      const int own = first + static_cast<int>(threadIdx.x) / params_.lanes;
      exists_ = own < count;
      const auto [any_plane, row] = params_.slab_rows.divide(exists_ ? own : 0);
      const auto [volume, plane] = params_.slab_planes.divide(any_plane);
      const RowPlace place(rows_, Type, volume, params_.channels.divide(volume).remainder, plane, row, IsBackward);
      outputs_ = exists_ && !place.is_dropped ? static_cast<int>(rows_.shape[4]) : 0;
      if constexpr (IsBackward) {
        if (outputs_ > 0) {
          prefetch_l2(static_cast<const ElementOf<Type>*>(rows_.gradients.convolution.output) + place.output);
        }
        prefetch(int64_t{first} + gridDim.x * crews, crews, count);
      }
      Batch batch;
      pool<IsBackward>(place, batch);
      if constexpr (IsBackward) {
        differentiate(place, batch);
      }
    }
    if constexpr (IsBackward) {
      store_part(gain_sums_, 0);
      store_part(shift_sums_, 1);
    }
  }

 private:
  using Columns = float[Count];
  static constexpr int kBatch = kWide / Count;

  template <typename Visit>
  __device__ void for_each_column(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      visit(i, 4 * (i / 4 * params_.lanes + lane_) + i % 4);
    }
  }

  /// Brings into L2 the part of the slab in which these rows of outputs have theirs, or about that.
  __device__ void prefetch(int64_t first, int rows, int count) const {
    constexpr int kLine = 128;
    const int64_t bytes = int64_t{params_.rows_under} * width_ * bytes_of(Type);
    if (const int64_t at = first * bytes + threadIdx.x * kLine; at < std::min<int64_t>(first + rows, count) * bytes) {
      prefetch_l2(static_cast<const char*>(rows_.convolved) + at);
    }
  }

  /// From each lane's sums to the rows' means.
  template <int Sums>
  __device__ void average(float (&sums)[Sums]) const {
#pragma unroll 1
    for (int mask = 1; mask < params_.lanes; mask *= 2) {
#pragma unroll
      for (float& sum : sums) {
        sum += __shfl_xor_sync(~0U, sum, mask);
      }
    }
#pragma unroll
    for (float& sum : sums) {
      sum *= inverse_width_;
    }
  }

  /// A few of the rows under, normalized. Those past the last, and the columns past a row's end, are zeros.
  struct Batch {
    int64_t starts[kBatch];  ///< Negative past the last.
    Columns values[kBatch];
    float rstds[kBatch];
  };

  template <typename Visit>
  __device__ static void for_each_row(const Visit& visit) {
#pragma unroll
    for (int row = 0; row < kBatch; ++row) {
      visit(row);
    }
  }

  __device__ void load(const RowPlace& place, int first, Batch& batch) const {
    for_each_row([&](int row) {
      const auto [d, h] = params_.pool_rows.divide(first + row);
      batch.starts[row] = exists_ ? place.start_of(d, h) : -1;
    });
    if (params_.is_aligned) {
      Packed4 packed[kBatch][Count / 4];
      for_each_row([&](int row) {
        for_each_column([&](int i, int column) {
          if (i % 4 == 0) {
            packed[row][i / 4] = batch.starts[row] >= 0 && column < width_
                                     ? Packed4::load(rows_.convolved, batch.starts[row] + column, Type)
                                     : Packed4{};
          }
        });
      });
#pragma unroll
      for (int i = 0; i < kBatch * Count; i += 4) {
        packed[i / Count][i % Count / 4].unpack(reinterpret_cast<float (&)[4]>(batch.values[i / Count][i % Count]),
                                                Type);
      }
    } else {
      for_each_row([&](int row) {
        for_each_column([&](int i, int column) {
          batch.values[row][i] = batch.starts[row] >= 0 && column < width_
                                     ? load_as_float(rows_.convolved, batch.starts[row] + column, Type)
                                     : 0;
        });
      });
    }
    float means[kBatch] = {};
    float squares[kBatch] = {};
    for_each_row([&](int row) { for_each_column([&](int i, int /*column*/) { means[row] += batch.values[row][i]; }); });
    average(means);
    for_each_row([&](int row) {
      for_each_column([&](int i, int column) {
        float& value = batch.values[row][i];
        value = column < width_ ? value - means[row] : 0;
        squares[row] += value * value;
      });
    });
    average(squares);
    for_each_row([&](int row) {
      batch.rstds[row] = batch.starts[row] >= 0 ? rsqrtf(squares[row] + rows_.epsilon) : 0;
      for_each_column([&](int i, int /*column*/) { batch.values[row][i] *= batch.rstds[row]; });
    });
  }

  /// Forward, it stores the outputs. Backward, it leaves each window's gradient at its first column in shared memory.
  /// `batch` is left with the last rows.
  template <bool IsBackward>
  __device__ void pool(const RowPlace& place, Batch& batch) const {
    Columns sums = {};
#pragma unroll 1
    for (int first = 0; first < params_.rows_under; first += kBatch) {
      load(place, first, batch);
      for_each_row([&](int row) { for_each_column([&](int i, int /*column*/) { sums[i] += batch.values[row][i]; }); });
    }
    __syncwarp();
    for_each_column([&](int i, int column) { shared_[column] = sums[i] * gains_[i] + shifts_[i]; });
    __syncwarp();
    const int window = params_.window.value();
    for (int output = lane_; output < outputs_; output += params_.lanes) {
      const float upstream =
          IsBackward ? load_as_float(rows_.gradients.convolution.output, place.output + output, Type) : 0;
      float sum = place.rest;
#pragma unroll 1
      for (int column = output * window; column < (output + 1) * window; ++column) {
        sum += shared_[column];
      }
      if constexpr (IsBackward) {
        shared_[output * window] = upstream * gelu_slope(sum * params_.share) * params_.share;
      } else {
        store_output(rows_.buffers.convolution.output, rows_.buffers.means, place.output + output, Type,
                     sum * params_.share);
      }
    }
  }

  /// It goes back through the rows, so the last need no second load.
  __device__ void differentiate(const RowPlace& place, Batch& batch) {
    __syncwarp();
    Columns upstream;
    float mean[1] = {};
    for_each_column([&](int i, int column) {
      const auto [output, rest] = params_.window.divide(column);
      upstream[i] = output < outputs_ ? shared_[column - rest] : 0;
      shift_sums_[i] += upstream[i] * static_cast<float>(params_.rows_under);
      mean[0] += upstream[i] * gains_[i];
    });
    average(mean);
#pragma unroll 1
    for (int first = (params_.rows_under - 1) / kBatch * kBatch;; first -= kBatch) {
      float slopes[kBatch] = {};
      for_each_row([&](int row) {
        for_each_column([&](int i, int /*column*/) {
          gain_sums_[i] += upstream[i] * batch.values[row][i];
          slopes[row] += upstream[i] * gains_[i] * batch.values[row][i];
        });
      });
      average(slopes);
      float all = 0;
      for_each_row([&](int row) {
        Columns& values = batch.values[row];
        for_each_column([&](int i, int /*column*/) {
          values[i] = batch.rstds[row] * (upstream[i] * gains_[i] - mean[0] - values[i] * slopes[row]);
        });
        store(batch.starts[row], values);
        all += 0 * slopes[row];
      });
      if (exists_) {
        place.pass_on_nan(all);
      }
      if (first == 0) {
        return;
      }
      load(place, first - kBatch, batch);
    }
  }

  __device__ void store(int64_t start, Columns& values) const {
    if (start >= 0 && params_.is_aligned) {
      for_each_column([&](int i, int column) {
        if (column < width_ && i % 4 == 0) {
          store4(rows_.convolved, start + column, Type, reinterpret_cast<float (&)[4]>(values[i]));
        }
      });
    } else if (start >= 0) {
      for_each_column([&](int i, int column) {
        if (column < width_) {
          store_from_float(rows_.convolved, start + column, Type, values[i]);
        }
      });
    }
  }

  __device__ void store_part(const Columns& sums, int which) const {
    __syncthreads();
    for_each_column([&](int i, int column) { shared_[column] = sums[i]; });
    __syncthreads();
    for (auto column = static_cast<int>(threadIdx.x); column < width_; column += kThreads) {
      float sum = 0;
      for (int at = column; at < kThreads * Count; at += params_.lanes * Count) {
        sum += dynamic_shared<float>()[at];
      }
      rows_.parts[(2 * blockIdx.x + which) * width_ + column] = sum;
    }
  }

  const Params& params_;
  const Rows& rows_;
  int width_;
  float inverse_width_ = 1 / static_cast<float>(width_);
  int lane_;
  float* shared_;
  bool exists_ = false;
  int outputs_ = 0;
  Columns gains_;
  Columns shifts_;  ///< Summed over the rows under.
  Columns gain_sums_ = {};
  Columns shift_sums_ = {};
};

template <DType Type, int Count, bool IsBackward>
__global__ void __launch_bounds__(kThreads, Count == kNarrow ? (IsBackward ? 2 : 3) : 1)
    rows_kernel(const __grid_constant__ Params params) {
  Crew<Type, Count> crew(params);
  pdl_wait();
  crew.template run<IsBackward>();
}

/// The norm cancels the bias and the scalar. Index 0 is the scalar.
struct ClearCancelled {
  Gradients gradients;
  DType dtype;

  ASSAY_HOST_DEVICE void operator()(int64_t index) const {
    if (void* target = index == 0 ? gradients.offset : gradients.convolution.bias; target != nullptr) {
      store_from_float(target, index == 0 ? 0 : index - 1, dtype, 0);
    }
  }
};

int count_of(const Rows& rows) { return rows.width <= 32 * kNarrow ? kNarrow : kWide; }

int lanes_of(const Rows& rows) {
  return static_cast<int>(std::bit_ceil<uint64_t>(ceil_div<int64_t>(rows.width, count_of(rows))));
}

int64_t blocks_of(const Rows& rows, const Target& target, int blocks_per_sm) {
  return std::min<int64_t>(ceil_div<int64_t>(rows.count(), kThreads / lanes_of(rows)),
                           blocks_per_sm * target.multiprocessors);
}

template <int Count, bool IsBackward>
auto* kernel_for(DType dtype) {
  using enum DType;
  const std::array kernels{rows_kernel<kFloat32, Count, IsBackward>, rows_kernel<kFloat16, Count, IsBackward>,
                           rows_kernel<kBFloat16, Count, IsBackward>};
  return kernels[static_cast<size_t>(dtype)];
}

template <bool IsBackward>
void launch(const Rows& rows, int64_t blocks, const Target& target, cudaStream_t stream) {
  if (!has_crews(rows, target)) {
    for_each_index(target.is_gpu(), stream, rows.count(), WholeRow<IsBackward>{rows});
    return;
  }
  const auto divisor = [](int64_t value) { return Divisor(static_cast<int>(value)); };
  const int count = count_of(rows);
  const LaunchConfig config{.grid = dim3(blocks),
                            .threads = kThreads,
                            .shared_bytes = kThreads * count * int{sizeof(float)},
                            .pdl = !IsBackward};
  launch_kernel(
      count == kNarrow ? kernel_for<kNarrow, IsBackward>(rows.dtype) : kernel_for<kWide, IsBackward>(rows.dtype),
      config, target, stream,
      Params{rows, divisor(rows.slab.count[2]), divisor(rows.slab.count[1]), divisor(rows.shape[1]),
             divisor(rows.pool[2]), divisor(rows.pool[1]), static_cast<int>(rows.pool[0] * rows.pool[1]),
             1 / static_cast<float>(rows.pool[0] * rows.pool[1] * rows.pool[2]), lanes_of(rows), rows.width % 4 == 0});
}

}  // namespace

bool has_crews(const Rows& rows, const Target& target) {
  constexpr int64_t kMaxRows = int64_t{1} << 30;
  return target.is_gpu() && rows.width <= kMaxCrewWidth && rows.count() <= kMaxRows && rows.count() > 0 &&
         rows.pool[0] * rows.pool[1] <= kMaxRows;
}

void finish_rows(const Rows& rows, const Target& target, cudaStream_t stream) {
  launch<false>(rows, has_crews(rows, target) ? blocks_of(rows, target, 12) : 0, target, stream);
}

int64_t parts_of(const Rows& rows, const Target& target) {
  return has_crews(rows, target) ? blocks_of(rows, target, 6) : rows.count();
}

void clear_cancelled(const Rows& rows, const Target& target, cudaStream_t stream) {
  if (rows.gradients.offset != nullptr || rows.gradients.convolution.bias != nullptr) {
    for_each_index(target.is_gpu(), stream, 1 + rows.shape[1], ClearCancelled{rows.gradients, rows.dtype});
  }
}

void differentiate_rows(const Rows& rows, const Target& target, cudaStream_t stream) {
  clear_cancelled(rows, target, stream);
  launch<true>(rows, parts_of(rows, target), target, stream);
}

}  // namespace assay::kernels::deconv_norm_pool_gelu
