// What the fused kernels' epilogues share: the norm of a tile, in a consumer thread's registers.
//
// A consumer warpgroup owns 64 channels of whole rows, and a pass accumulates both phases along width. One channel's
// row lies in the registers of one quad, so its mean and its variance cost two shuffles each. Beside the pipeline,
// shared memory holds the norm's gain and shift.
#pragma once

#include "assay/kernels/common/dtype.cuh"
#include "assay/kernels/common/sm80/math.cuh"
#include "assay/kernels/common/sm80/warp.cuh"
#include "assay/kernels/conv_transpose3d/implicit_gemm.cuh"
#include "assay/kernels/deconv_norm_pool_gelu/fused_layout.hpp"

namespace assay::kernels::deconv_norm_pool_gelu::fused {

using namespace conv_transpose3d;

struct NormParams {
  Norm norm;
  float epsilon;
  /// These are quotients, which a kernel would work out again for each row.
  int pooled_depth;
  int pooled_height;
  float share;  ///< Of a value in its window's mean.

  static NormParams of(const GemmLayout& layout, const Norm& norm, float epsilon) {
    return {norm, epsilon, layout.depth.output / layout.depth.stride, layout.height.output / layout.height.stride,
            1 / static_cast<float>(layout.depth.stride * layout.height.stride * kWidthPhases)};
  }
};

#ifdef ASSAY_HOPPER

/// The gain and shift of each column, with zeros past the row's end.
struct Columns {
  float gain[kWidthPhases * kPositions];
  float shift[kWidthPhases * kPositions];
};
static_assert(sizeof(Columns) <= sizeof(SharedStorage::scratch));

__device__ inline Columns& shared_columns() { return *reinterpret_cast<Columns*>(shared_storage().scratch); }

/// Called by the whole block, before the GEMM.
template <DType Type>
__device__ void load_columns(const GemmLayout& layout, const Norm& norm) {
  if (const auto column = static_cast<int>(threadIdx.x); column < kWidthPhases * kPositions) {
    shared_columns().gain[column] = column < layout.width.output ? load_as_float(norm.gain, column, Type) : 0;
    shared_columns().shift[column] = column < layout.width.output ? load_as_float(norm.shift, column, Type) : 0;
  }
}

/// Whether a thread's two cells are one aligned vector of a tensor of the output's shape.
template <typename T>
__device__ bool has_pairs(const GemmLayout& layout, const T* tensor) {
  return layout.width.output / kWidthPhases % 2 == 0 && reinterpret_cast<uintptr_t>(tensor) % (2 * sizeof(T)) == 0;
}

/// The normal distribution's mass beyond |x| is `series * half_bell`, by Abramowitz and Stegun's formula 7.1.26, whose
/// erf is within 1.5e-7. It takes a third of the instructions of erff.
struct NormalTail {
  float series;
  float half_bell;  ///< exp(-x^2 / 2) / 2

  __device__ static NormalTail at(float x) {
    const float t = rcp_approx(1 + 0.3275911F / std::numbers::sqrt2_v<float> * fabsf(x));
    return {t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F)))),
            ex2_approx(x * x * (-std::numbers::log2e_v<float> / 2) - 1)};
  }
};

/// A warpgroup's positions are whole rows of `Pitch` cells. Of every eight cells, a *group*, a thread holds two: four
/// columns. It holds them for two channels, so `row_channel` counts its rows of outputs as 2 * row + channel.
template <int Pitch>
class NormTile {
 public:
  using Accumulators = float[kWidthPhases][kPositions / 2];

 protected:
  __device__ NormTile(const GemmLayout& layout, const NormParams& params, const Tile& tile)
      : layout_(layout), norm_params_(params), tile_(tile) {}

  static constexpr int kRows = kPositions / Pitch;
  static constexpr int kRowChannels = 2 * kRows;
  static constexpr int kGroups = Pitch / 8;

  using ByRow = float[kRowChannels];

  /// The register of the first of a thread's two cells. The second has the next.
  __device__ static constexpr int slot(int row_channel, int group) {
    return 4 * (row_channel / 2 * kGroups + group) + 2 * (row_channel % 2);
  }

  /// `column` counts the thread's own.
  __device__ static float& value_at(Accumulators& acc, int row_channel, int column) {
    return acc[column % 2][slot(row_channel, column / 4) + column % 4 / 2];
  }

  __device__ static float4 four_columns(const float* values, int group) {
    return reinterpret_cast<const float4*>(values)[4 * group + thread_position() / 2];
  }

  template <typename Body>
  __device__ static void for_each_row(const Body& body) {
#pragma unroll
    for (int row_channel = 0; row_channel < kRowChannels; ++row_channel) {
      body(row_channel);
    }
  }

  /// Whole rows fill all groups but the last, which is padding, so no column needs a test of its own.
  [[nodiscard]] __device__ bool has_whole_rows() const { return layout_.width.output == 16 * (kGroups - 1); }

  template <bool Whole, typename Body>
  __device__ void for_each_group(const Body& body) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (group + 1 < kGroups || (!Whole && layout_.width.output > 16 * group)) {
        body(group);
      }
    }
  }

  /// Cells past the row's end hold what their taps found, perhaps not even finite, and must be left out.
  template <bool Whole>
  [[nodiscard]] __device__ bool has_column(int column) const {
    return Whole || column / 4 * 16 + column % 4 < layout_.width.output - kWidthPhases * thread_position();
  }

  template <bool Whole, typename Body>
  __device__ void for_each_value(Accumulators& acc, const Body& body) const {
    for_each_group<Whole>([&](int group) {
#pragma unroll
      for (int column = 4 * group; column < 4 * group + 4; ++column) {
        if (has_column<Whole>(column)) {
          for_each_row([&](int row_channel) { body(row_channel, value_at(acc, row_channel, column)); });
        }
      }
    });
  }

  /// From each thread's sums to the rows' means.
  __device__ void average(ByRow& sums) const {
    for_each_row(
        [&](int row_channel) { sums[row_channel] = warp_reduce_sum<1, 4>(sums[row_channel]) * inverse_width_; });
  }

  /// Subtracts each row's mean. `rstds` comes as zeros.
  template <bool Whole>
  __device__ void center(Accumulators& acc, ByRow& rstds) const {
    ByRow means = {};
    for_each_value<Whole>(acc, [&](int row_channel, float& value) { means[row_channel] += value; });
    average(means);
    for_each_value<Whole>(acc, [&](int row_channel, float& value) {
      value -= means[row_channel];
      rstds[row_channel] += value * value;
    });
    average(rstds);
    for_each_row([&](int row_channel) { rstds[row_channel] = rsqrtf(rstds[row_channel] + norm_params_.epsilon); });
  }

  [[nodiscard]] __device__ int pooled_depth() const { return norm_params_.pooled_depth; }
  [[nodiscard]] __device__ int pooled_height() const { return norm_params_.pooled_height; }
  [[nodiscard]] __device__ int pooled_width() const { return layout_.width.output / kWidthPhases; }
  [[nodiscard]] __device__ int64_t pooled_volume() const {
    return int64_t{pooled_depth() * pooled_height()} * pooled_width();
  }

  [[nodiscard]] __device__ float share() const { return norm_params_.share; }

  [[nodiscard]] __device__ bool has_channel(int row_channel) const {
    return tile_.first_channel + thread_channel() + row_channel % 2 * 8 < layout_.group_out;
  }

  [[nodiscard]] __device__ Cell cell_of(int row) const { return Cell::at(layout_, tile_.first_position + row * Pitch); }

  /// The thread's first channel, counted over all samples.
  [[nodiscard]] __device__ int64_t volume_of(const Cell& cell) const {
    return (int64_t{cell.sample} * layout_.groups + tile_.group) * layout_.group_out +
           (tile_.first_channel + thread_channel());
  }

  /// The thread's first cell in a tensor of the output's shape, or null if the row has no outputs.
  template <typename Element>
  [[nodiscard]] __device__ Element* first_cell(Element* tensor, int row) const {
    const Cell cell = cell_of(row);
    const bool exists = cell.sample < layout_.batch && cell.plane < pooled_depth() && cell.row < pooled_height();
    return exists ? tensor + volume_of(cell) * pooled_volume() +
                        int64_t{cell.plane * pooled_height() + cell.row} * pooled_width() + thread_position()
                  : nullptr;
  }

  const GemmLayout& layout_;
  const NormParams& norm_params_;
  float inverse_width_ = 1 / static_cast<float>(layout_.width.output);
  Tile tile_;
};

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels::deconv_norm_pool_gelu::fused
