// A warp's part of a linear layer: sums in registers, from inputs and weights that lie in shared memory as float32.
#pragma once

#include "assay/kernels/common/copies.cuh"
#include "assay/kernels/common/mma.cuh"

namespace assay::kernels {

inline constexpr int kSliceTerms = 16;

/// Rows of both operands are `Pitch` apart. Two neighbouring rows' slices must lie in different banks.
template <int Rows, int Columns, int Pitch, int Parts>
class WarpTile {
 public:
  /// The pointers are to the slice's first term in the tile's first row and column.
  __device__ void add_slice(const float* inputs, const float* weights) {
    const auto four = [](const float* start, int row) {
      return *reinterpret_cast<const float4*>(start + row * Pitch + 4 * lane_member());
    };
    RightFragment<Parts> right[kAcross][2];
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      // Columns are dealt to two products so that a lane ends up with four neighbours.
      split_right<Parts>(four(weights, lane_group() / 2 * 4 + lane_group() % 2 + j / 2 * 16 + j % 2 * 2), right[j]);
    }
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      LeftFragment<Parts> left[2];
      split_left<Parts>(four(inputs, lane_group() + i * kMmaRows), four(inputs, lane_group() + i * kMmaRows + 8), left);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        float chain[4] = {};
        multiply_add(Parts == 1 ? sums_[i][j] : chain, left[0], right[j][0]);
        multiply_add(Parts == 1 ? sums_[i][j] : chain, left[1], right[j][1]);
        if constexpr (Parts == 2) {
#pragma unroll
          for (int k = 0; k < 4; ++k) {
            sums_[i][j][k] += chain[k];
          }
        }
      }
    }
  }

  /// Stores so many rows and columns, at most. The bias may be null.
  __device__ void store(float* outputs, int64_t pitch, const float* bias, int rows, int columns, bool aligned) const {
    constexpr bool kWholeLines = Columns % 32 == 0;
#pragma unroll
    for (int first = 0; first < Columns; first += kWholeLines ? 32 : 16) {
      const int column = first + 4 * lane_member() + (kWholeLines ? lane_group() % 2 * 16 : 0);
      const float4 add = load_four(bias + column, bias == nullptr ? 0 : columns - column, false);
      const auto store_row = [&](int row, float4 sums) {
        store_four(outputs + row * pitch + column, {sums.x + add.x, sums.y + add.y, sums.z + add.z, sums.w + add.w},
                   row < rows ? columns - column : 0, aligned);
      };
#pragma unroll
      for (int row = 0; row < Rows; row += 8) {
        if constexpr (kWholeLines) {
          const auto [even, odd] = trade_rows(four_sums(row, first), four_sums(row, first + 16));
          store_row(row + lane_group() / 2 * 2, even);
          store_row(row + lane_group() / 2 * 2 + 1, odd);
        } else {
          store_row(row + lane_group(), four_sums(row, first));
        }
      }
    }
  }

 private:
  static constexpr int kDown = Rows / kMmaRows;
  static constexpr int kAcross = Columns / kMmaColumns;

  /// The lane's sums among 8 rows and 16 columns.
  [[nodiscard]] __device__ float4 four_sums(int row, int column) const {
    const auto& pieces = sums_[row / kMmaRows];
    const int j = column / kMmaColumns;
    const int k = row % kMmaRows / 4;
    return {pieces[j][k], pieces[j][k + 1], pieces[j + 1][k], pieces[j + 1][k + 1]};
  }

  float sums_[kDown][kAcross][4] = {};
};

}  // namespace assay::kernels
