// What the paths of max_pool3d share: the geometry of a window, and their entry points.
#pragma once

#include "assay/kernels/common/host_device.hpp"
#include "assay/kernels/max_pool3d/max_pool3d.hpp"

namespace assay::kernels::max_pool3d {

/// The taps of one window that lie inside the input: `count` of them, `dilation` apart, from position `first` on.
/// Dilation can step over a short axis altogether, which leaves `count` at 0.
template <typename Int>
struct Taps {
  Int first;
  Int count;
};

/// `Int` must hold the padded size of the axis plus the span of a window.
template <typename Int>
ASSAY_HOST_DEVICE Taps<Int> taps_inside(const Axis& axis, Int window) {
  const auto size = static_cast<Int>(axis.size);
  const auto dilation = static_cast<Int>(axis.dilation);
  Int first = window * static_cast<Int>(axis.stride) - static_cast<Int>(axis.padding);
  auto count = static_cast<Int>(axis.kernel);
  if (first < 0) {
    const Int skipped = ceil_div(-first, dilation);
    first += skipped * dilation;
    count -= skipped;
  }
  if (first + (count - 1) * dilation >= size) {
    count = first < size ? ceil_div(size - first, dilation) : 0;
  }
  return {.first = first, .count = count};
}

/// Input positions from a window's first tap to its last.
ASSAY_HOST_DEVICE constexpr int64_t span_of(const Axis& axis) { return (axis.kernel - 1) * axis.dilation + 1; }

/// PyTorch's rule while scanning a window: the first of equal maxima wins, and the last NaN.
ASSAY_HOST_DEVICE inline bool displaces(float value, float best) {
  return value > best || value != value;  // NOLINT(misc-redundant-expression): the test for NaN
}

/// The input's strides in elements, given or contiguous.
std::array<int64_t, 5> input_strides(const Problem& problem);

bool is_contiguous(const Problem& problem);

void run_direct(const Plan& plan, const float* input, float* output, int64_t* indices, cudaStream_t stream);

/// Whether the rows path can run the problem of a plan that has its output shape and target.
bool rows_path_serves(const Plan& plan);

void run_rows(const Plan& plan, const float* input, float* output, int64_t* indices, cudaStream_t stream);

}  // namespace assay::kernels::max_pool3d
