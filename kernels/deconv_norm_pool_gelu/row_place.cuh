// One row of outputs: where its operands lie, and the plain way to compute it from a stored convolution.
#pragma once

#include "assay/kernels/common/dtype.cuh"
#include "assay/kernels/deconv_norm_pool_gelu/rows.hpp"
#include "assay/kernels/deconv_norm_pool_gelu/store_output.cuh"

namespace assay::kernels::deconv_norm_pool_gelu {

/// Sets the gradients of the scalar and of one channel's bias, where they are wanted.
ASSAY_HOST_DEVICE inline void set_cancelled(const Gradients& gradients, DType dtype, int64_t channel, float value) {
  if (gradients.convolution.bias != nullptr) {
    store_from_float(gradients.convolution.bias, channel, dtype, value);
  }
  if (gradients.offset != nullptr) {
    store_from_float(gradients.offset, 0, dtype, value);
  }
}

class RowPlace {
 public:
  /// All count within the slab.
  ASSAY_HOST_DEVICE RowPlace(const Rows& rows, DType dtype, int64_t volume, int64_t channel, int64_t plane, int64_t row,
                             bool is_backward = false)
      : rows_(rows), dtype_(dtype), channel_(channel) {
    const auto& [first, count] = rows.slab;
    const auto& shape = rows.shape;
    const void* bias = rows.buffers.convolution.bias;
    output = (((first[0] * shape[1] + volume) * shape[2] + first[1] + plane) * shape[3] + first[2] + row) * shape[4];
    const auto missing = is_backward ? rows.missing : std::array<int64_t, 2>{};
    const int64_t depth = count[1] * rows.pool[0] - missing[0];
    const int64_t height = count[2] * rows.pool[1] - missing[1];
    start_ = ((volume * depth + plane * rows.pool[0]) * height + row * rows.pool[1]) * rows.width;
    plane_size_ = height * rows.width;
    planes_ = static_cast<int>(rows.pool[0] - (plane + 1 == count[1] ? missing[0] : 0));
    plane_rows_ = static_cast<int>(rows.pool[1] - (row + 1 == count[2] ? missing[1] : 0));
    is_dropped = is_backward && (plane == shape[2] || row == shape[3]);
    rest = cancelled(bias == nullptr ? 0 : load(bias, channel), load(rows.buffers.offset, 0));
  }

  [[nodiscard]] ASSAY_HOST_DEVICE float load(const void* data, int64_t index) const {
    return load_as_float(data, index, dtype_);
  }

  [[nodiscard]] ASSAY_HOST_DEVICE float rows_under() const { return static_cast<float>(rows_.pool[0] * rows_.pool[1]); }

  /// That of one row under it, or -1 if there is no such row.
  [[nodiscard]] ASSAY_HOST_DEVICE int64_t start_of(int d, int h) const {
    return d < planes_ && h < plane_rows_ ? start_ + d * plane_size_ + h * rows_.width : -1;
  }

  /// Calls `visit` with the start of each row under it.
  template <typename Visit>
  ASSAY_HOST_DEVICE void for_each_row(const Visit& visit) const {
    for (int d = 0; d < planes_; ++d) {
      for (int h = 0; h < plane_rows_; ++h) {
        visit(start_of(d, h));
      }
    }
  }

  /// A window's mean. `sum_of(column)` is a column's sum over the rows, after the gain.
  template <typename Index, typename Sum>
  [[nodiscard]] ASSAY_HOST_DEVICE float mean_of(Index window, const Sum& sum_of) const {
    const auto length = static_cast<Index>(rows_.pool[2]);
    float sum = rest;
    for (Index column = window * length; column < (window + 1) * length; ++column) {
      sum += sum_of(column) + rows_under() * load(rows_.buffers.shift, column);
    }
    return sum * share();
  }

  /// That of each normalized value in the window.
  [[nodiscard]] ASSAY_HOST_DEVICE float gradient_of(int64_t window, float mean) const {
    return load(rows_.gradients.convolution.output, output + window) * gelu_slope(mean) * share();
  }

  /// The gradients of the bias and the scalar are sums over rows, each of which gives 0 if it is finite.
  ASSAY_HOST_DEVICE void pass_on_nan(float value) const {
    if (!std::isfinite(value)) {
      set_cancelled(rows_.gradients, dtype_, channel_, NAN);
    }
  }

  int64_t output;   ///< The index of its first.
  float rest;       ///< Of the bias and the scalar.
  bool is_dropped;  ///< By the pooling, so that it has no outputs.

 private:
  [[nodiscard]] ASSAY_HOST_DEVICE float share() const { return 1 / (rows_under() * static_cast<float>(rows_.pool[2])); }

  const Rows& rows_;
  DType dtype_;
  int64_t channel_;
  int64_t start_;
  int64_t plane_size_;
  int planes_;
  int plane_rows_;
};

/// One thread takes a row of outputs. Its part of `Rows::parts` holds the columns' sums, forward too.
template <bool IsBackward>
struct WholeRow {
  Rows rows;

  struct Moments {
    double mean;
    double rstd;
  };

  ASSAY_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t any_plane = index / rows.slab.count[2];
    const int64_t volume = any_plane / rows.slab.count[1];
    const RowPlace place(rows, rows.dtype, volume, volume % rows.shape[1], any_plane % rows.slab.count[1],
                         index % rows.slab.count[2], IsBackward);
    float* sums = rows.parts + 2 * index * rows.width;
    float* upstream = sums + rows.width;
    for (int64_t w = 0; w < rows.width; ++w) {
      sums[w] = upstream[w] = 0;
    }
    place.for_each_row([&](int64_t start) {
      const auto [mean, rstd] = moments_of(place, start);
      for (int64_t w = 0; w < rows.width; ++w) {
        sums[w] += static_cast<float>((place.load(rows.convolved, start + w) - mean) * rstd);
      }
    });
    for (int64_t window = 0; window < (place.is_dropped ? 0 : rows.shape[4]); ++window) {
      const float mean = place.mean_of(window, [&](int64_t w) { return sums[w] * place.load(rows.buffers.gain, w); });
      if constexpr (IsBackward) {
        for (int64_t i = 0; i < rows.pool[2]; ++i) {
          upstream[window * rows.pool[2] + i] = place.gradient_of(window, mean);
        }
      } else {
        store_output(rows.buffers.convolution.output, rows.buffers.means, place.output + window, rows.dtype, mean);
      }
    }
    if constexpr (IsBackward) {
      place.for_each_row([&](int64_t start) { differentiate(place, start, upstream); });
      for (int64_t w = 0; w < rows.width; ++w) {
        sums[w] *= upstream[w];
        upstream[w] *= place.rows_under();
      }
    }
  }

  [[nodiscard]] ASSAY_HOST_DEVICE Moments moments_of(const RowPlace& place, int64_t start) const {
    double mean = 0;
    double squares = 0;
    for (int64_t w = 0; w < rows.width; ++w) {
      const double value = place.load(rows.convolved, start + w);
      const double step = value - mean;
      mean += step / static_cast<double>(w + 1);
      squares += step * (value - mean);
    }
    return {mean, 1 / sqrt(squares / static_cast<double>(rows.width) + rows.epsilon)};
  }

  ASSAY_HOST_DEVICE void differentiate(const RowPlace& place, int64_t start, const float* upstream) const {
    const Moments moments = moments_of(place, start);
    const auto normalized = [&](int64_t w) {
      return (place.load(rows.convolved, start + w) - moments.mean) * moments.rstd;
    };
    const auto scaled = [&](int64_t w) { return double{upstream[w]} * place.load(rows.buffers.gain, w); };
    double mean = 0;
    double slope = 0;
    for (int64_t w = 0; w < rows.width; ++w) {
      mean += scaled(w) / static_cast<double>(rows.width);
      slope += scaled(w) * normalized(w) / static_cast<double>(rows.width);
    }
    for (int64_t w = 0; w < rows.width; ++w) {
      store_from_float(rows.convolved, start + w, rows.dtype,
                       static_cast<float>(moments.rstd * (scaled(w) - mean - normalized(w) * slope)));
    }
    place.pass_on_nan(static_cast<float>(slope));
  }
};

}  // namespace assay::kernels::deconv_norm_pool_gelu
