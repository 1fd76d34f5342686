// The tma path's way from accumulators to the result. An element's offset is that of its row plus that of its column.
//
// At the result's edges a cell lacks some phases. A row has a bit for each phase that it lacks along each axis, and a
// column has the three bits of its own phases.
#pragma once

#include "assay/kernels/common/dtype.cuh"
#include "assay/kernels/common/sm80/mma_tf32.cuh"
#include "assay/kernels/common/sm90/warpgroup.cuh"
#include "assay/kernels/conv_transpose3d/tma_layout.hpp"

namespace assay::kernels::conv_transpose3d {

/// Items that run at the same time share their cells. Passes differ in their taps, so their order rotates.
struct TmaItem {
  int column_tile;
  int pass;  ///< The first.
  int row_tile;
  int split;

  __device__ TmaItem(const TmaLayout& layout, int tile_passes, int index) {
    const auto passes = static_cast<unsigned>(layout.pass_tiles);
    const auto [of_column, column] = layout.column_tiles.divide(index);
    const unsigned of_pass = of_column / passes;
    column_tile = column;
    pass = static_cast<int>((of_column + of_pass) % passes) * tile_passes;
    row_tile = static_cast<int>(of_pass % layout.row_tiles);
    split = static_cast<int>(of_pass / layout.row_tiles);
  }

  /// The first block of K in one of its passes, and the end.
  [[nodiscard]] __device__ int2 blocks_in(const TmaLayout& layout, int which) const {
    const int blocks = layout.blocks_of(pass + which);
    return {share_of(split, blocks, layout.splits), share_of(split + 1, blocks, layout.splits)};
  }
};

template <int Columns>
struct alignas(16) ColumnTable {
  float biases[Columns];
  int2 places[Columns];  ///< The offset, and the bits.
};

template <DType Type, TmaTile Shape, bool IsWeight>
class TmaEpilogue {
  using T = ElementOf<Type>;
  static constexpr int kColumns = Shape.columns;
  static constexpr int kMTiles = Shape.rows / kConsumerGroups / 64;
  static constexpr int kOwn = ceil_div(kColumns, kWarpgroupSize);
  /// Every row has this bit, and so do columns past the last.
  static constexpr int kAbsent = 1 << 3 * kMaxPhases;

 public:
  using Accumulators = float[Shape.passes][kMTiles][kColumns / 2];

  /// Finds this thread's entries of the table, whose biases then arrive during the products.
  __device__ TmaEpilogue(const TmaLayout& layout, const TmaItem& item, const void* bias)
      : layout_(layout), split_(item.split) {
    const Volume& result = layout.other.given;
    const Place pass = layout.passes.at(item.pass);
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const int column = item.column_tile * kColumns + index_of(i);
      if (IsWeight || column >= layout.columns()) {
        places_[i] = {column, column < layout.columns() ? 1 : kAbsent};
        continue;
      }
      const int count = layout.merged.count();
      const auto [phase, channel] =
          layout.has_channels_last() ? layout.channels.divide(column) : Divisor::Result{column % count, column / count};
      const Place merged = layout.merged.at(phase);
      const int plane = pass.plane + merged.plane;
      const int row = pass.row + merged.row;
      const int along = pass.column + merged.column;
      places_[i] = {channel * static_cast<int>(result.channel_stride) + plane * result.strides[0] +
                        row * result.strides[1] + along * result.strides[2],
                    1 << plane | 1 << (kMaxPhases + row) | 1 << (2 * kMaxPhases + along)};
      if (bias != nullptr && item.split == 0) {
        biases_[i] = static_cast<const T*>(bias)[channel];
      }
    }
  }

  __device__ void fill(ColumnTable<kColumns>& table) const {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (kColumns >= kWarpgroupSize || index_of(i) < kColumns) {
        table.places[index_of(i)] = places_[i];
        table.biases[index_of(i)] = static_cast<float>(biases_[i]);
      }
    }
  }

  __device__ void store(const ColumnTable<kColumns>& table, int first_row, const Accumulators& acc,
                        void* result) const {
    if (IsWeight || sizeof(T) == sizeof(float) || layout_.has_parts()) {
      store_as(table, first_row, acc, static_cast<float*>(result) + split_ * layout_.part_elements());
    } else {
      store_as(table, first_row, acc, static_cast<T*>(result));
    }
  }

 private:
  struct Row {
    int64_t offset;
    int lacking;
  };

  __device__ static int index_of(int i) { return i * kWarpgroupSize + static_cast<int>(threadIdx.x % kWarpgroupSize); }

  [[nodiscard]] __device__ Row row_at(int row) const {
    if (IsWeight || row >= layout_.rows()) {
      return {int64_t{row} * layout_.columns(), row < layout_.rows() ? kAbsent : ~0};
    }
    const Volume& result = layout_.other.given;
    const Place cell = layout_.cells.at(row);
    const int indices[] = {cell.plane, cell.row, cell.column};
    Row found{cell.sample * result.sample_stride, kAbsent};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const int first = indices[axis] * layout_.axes[axis].stride;
      found.offset += first * result.strides[axis];
      found.lacking |= ((1 << kMaxPhases) - (1 << min(result.sizes[axis] - first, int{kMaxPhases})))
                       << axis * kMaxPhases;
    }
    return found;
  }

  template <typename Stored>
  __device__ void store_as(const ColumnTable<kColumns>& table, int first_row, const Accumulators& acc,
                           Stored* result) const {
    Row rows[2 * kMTiles];
#pragma unroll
    for (int i = 0; i < 2 * kMTiles; ++i) {
      rows[i] = row_at(first_row + i / 2 * 64 + static_cast<int>(threadIdx.x / kWarpSize % 4) * kMmaM + i % 2 * 8 +
                       group_id());
    }
    if (Shape.passes > 1 || (!IsWeight && layout_.run == 1)) {
      store_runs<1>(table, rows, acc, result);
    } else if constexpr (Shape.passes == 1) {
      if (IsWeight || layout_.run == 2) {
        store_runs<2>(table, rows, acc, result);
      } else {
        store_runs<kVectorBytes / sizeof(T)>(table, rows, acc, result);
      }
    }
  }

  template <int Run, typename Stored>
  __device__ static void store_runs(const ColumnTable<kColumns>& table, const Row (&rows)[2 * kMTiles],
                                    const Accumulators& acc, Stored* result) {
    // A lane has so many neighbouring columns.
    constexpr int kHeld = std::max(Run, 2);
#pragma unroll
    for (int own = 0; own < kColumns / 4; own += Run) {
      const int column = own / kHeld * 4 * kHeld + thread_in_group() * kHeld + own % kHeld;
      const int2 place = table.places[column];
#pragma unroll
      for (int i = 0; i < 2 * kMTiles; ++i) {
        float values[Run * Shape.passes];
#pragma unroll
        for (int j = 0; j < Run * Shape.passes; ++j) {
          const int held = own + j % Run;
          values[j] = acc[j / Run][i / 2][held / 2 * 4 + i % 2 * 2 + held % 2] +
                      (IsWeight ? -0.0F : table.biases[column + j % Run]);
        }
        if ((place.y & rows[i].lacking) == 0) {
          put(result + rows[i].offset + place.x, values);
        }
      }
    }
  }

  template <typename Stored, int Run>
  __device__ static void put(Stored* target, const float (&values)[Run]) {
    const auto pair = [&](int i) { return pack2(values[i], values[i + 1], Type); };
    if constexpr (Run == 1) {
      *target = static_cast<Stored>(values[0]);
    } else if constexpr (sizeof(Stored) == 2 && Run == 2) {
      *reinterpret_cast<uint32_t*>(target) = pair(0);
    } else if constexpr (sizeof(Stored) == 2) {
      *reinterpret_cast<uint4*>(target) = {pair(0), pair(2), pair(4), pair(6)};
    } else if constexpr (Run == 2) {
      *reinterpret_cast<float2*>(target) = {values[0], values[1]};
    } else {
#pragma unroll
      for (int i = 0; i < Run; i += 4) {
        *reinterpret_cast<float4*>(target + i) = {values[i], values[i + 1], values[i + 2], values[i + 3]};
      }
    }
  }

  const TmaLayout& layout_;
  int split_;
  int2 places_[kOwn];
  T biases_[kOwn] = {};
};

}  // namespace assay::kernels::conv_transpose3d
