// The tma path's kernel: a persistent, warp-specialized GEMM.
//
// A block takes one *item* after another: a tile of one or two passes, for one split of K. One producer thread fills a
// ring of stages, each with a block of K of both operands. It runs ahead into the next item. Two consumer warpgroups
// each own half of the tile's rows, and store them straight from their accumulators.
#pragma once

#include "assay/kernels/common/shared_memory.cuh"
#include "assay/kernels/common/sm80/named_barrier.cuh"
#include "assay/kernels/common/sm90/pdl.cuh"
#include "assay/kernels/common/sm90/pipeline.cuh"
#include "assay/kernels/common/sm90/tma.cuh"
#include "assay/kernels/common/sm90/wgmma_shared.cuh"
#include "assay/kernels/conv_transpose3d/tma_epilogue.cuh"

namespace assay::kernels::conv_transpose3d {

struct TmaParams {
  CUtensorMap source;
  CUtensorMap input;  ///< For the weight's gradient.
  TmaLayout layout;
  const uint4* packed;
  const void* bias;
  void* result;  ///< Or the parts.
};

template <DType Type, TmaTile Shape, bool IsWeight>
class TmaGemm {
  using Epilogue = TmaEpilogue<Type, Shape, IsWeight>;
  static constexpr int kRows = Shape.rows;
  static constexpr int kColumns = Shape.columns;
  static constexpr int kMTiles = kRows / kConsumerGroups / 64;
  static constexpr int kStages = 200 * 1024 / ((kRows + kColumns) * kBlockBytes);
  static constexpr int kPanelBytes = kPanelSize * kBlockBytes;

 public:
  static constexpr int kThreads = (kConsumerGroups + 1) * kWarpgroupSize;

  struct Stage {
    uint4 a[kRows][kSlabChunks];
    uint4 b[kColumns][kSlabChunks];
  };
  struct Storage {
    Stage stages[kStages];
    ColumnTable<kColumns> tables[kConsumerGroups];
    uint64_t full_barrier[kStages];
    uint64_t empty_barrier[kStages];
  };

#ifdef ASSAY_HOPPER
  __device__ explicit TmaGemm(const TmaParams& params)
      : params_(params), layout_(params.layout), storage_(*dynamic_shared<Storage>()) {}

  __device__ void run() {
    if (threadIdx.x < kStages) {
      cuda::ptx::mbarrier_init(&storage_.full_barrier[threadIdx.x], 1);
      cuda::ptx::mbarrier_init(&storage_.empty_barrier[threadIdx.x], kConsumerGroups * kWarpgroupSize / kWarpSize);
    }
    fence_async_proxy();
    __syncthreads();
    pdl_wait();
    pdl_launch_dependents();
    const int group = __shfl_sync(~0U, static_cast<int>(threadIdx.x / kWarpgroupSize), 0);
    const auto items = static_cast<unsigned>(layout_.items());
    if (group < kConsumerGroups) {
      warpgroup_reg_alloc<224>();
      for (unsigned index = blockIdx.x; index < items; index += gridDim.x) {
        consume(TmaItem(layout_, Shape.passes, static_cast<int>(index)), group);
      }
    } else {
      warpgroup_reg_dealloc<56>();
      for (unsigned index = blockIdx.x; index < items && threadIdx.x % kWarpgroupSize == 0; index += gridDim.x) {
        const TmaItem item(layout_, Shape.passes, static_cast<int>(index));
#pragma unroll 1
        for (int which = 0; which < Shape.passes; ++which) {
          IsWeight ? produce_cells(item) : produce_taps(item, which);
        }
      }
    }
  }

 private:
  /// Calls `load(stage, barrier)` when the next stage is free.
  template <typename Load>
  __device__ void fill(const Load& load) {
    mbarrier_wait(&storage_.empty_barrier[state_.index], state_.phase ^ 1U);
    load(storage_.stages[state_.index], &storage_.full_barrier[state_.index]);
    mbarrier_arrive_expect_tx(&storage_.full_barrier[state_.index], 0);
    state_.advance(kStages);
  }

  /// Of a cell in the source, for a block of its channels.
  [[nodiscard]] __device__ std::array<int, 5> base_of(const Place& cell, int block) const {
    const auto along = [this](size_t axis, int index) {
      return index * layout_.steps[axis] + layout_.axes[axis].origin;
    };
    return {cell.sample, along(0, cell.plane), along(1, cell.row), along(2, cell.column),
            block * (kBlockBytes / bytes_of(Type))};
  }

  /// From a base to what a tap of a pass reads.
  [[nodiscard]] __device__ std::array<int, 3> shifts_of(const Place& pass, int tap) const {
    const auto& [depth, height, width] = layout_.axes;
    const auto along = [&tap](const GemmAxis& axis, int index) {
      const Phase& phase = axis.phases[index];
      const int own = static_cast<int>(static_cast<unsigned>(tap) % phase.taps);
      tap = static_cast<int>(static_cast<unsigned>(tap) / phase.taps);
      return phase.lead - own * axis.input_step - axis.origin;
    };
    const int column = along(width, pass.column);
    const int row = along(height, pass.row);
    return {along(depth, pass.plane), row, column};
  }

  __device__ void produce_taps(const TmaItem& item, int which) {
    const auto [first, end] = item.blocks_in(layout_, which);
    const Place cell = layout_.cells.at(item.row_tile * kRows);
    const Place pass = layout_.passes.at(item.pass + which);
    const uint4* weights =
        params_.packed + layout_.first_block_of(item.column_tile, item.pass + which) * kColumns * kSlabChunks;
    std::array<int, 3> shifts{};
    for (int k = first; k < end; ++k) {
      const Divisor::Result tap = layout_.blocks.divide(k);
      if (tap.remainder == 0 || k == first) {
        shifts = shifts_of(pass, tap.quotient);
      }
      fill([&](Stage& stage, uint64_t* barrier) {
        tma_load_im2col(stage.a, params_.source, base_of(cell, tap.remainder), shifts, sizeof(stage.a), barrier);
        cp_async_bulk(stage.b, weights + int64_t{k} * kColumns * kSlabChunks, sizeof(stage.b), barrier);
      });
    }
  }

  /// Panels past the last repeat it.
  __device__ void produce_cells(const TmaItem& item) {
    constexpr int kPanels = kColumns / kPanelSize;
    std::array<int, 3> shifts[kPanels];
    int blocks[kPanels];
#pragma unroll
    for (int i = 0; i < kPanels; ++i) {
      const auto [tap, block] =
          layout_.blocks.divide(min(item.column_tile * kPanels + i, layout_.columns() / kPanelSize - 1));
      shifts[i] = shifts_of({}, tap);
      blocks[i] = block;
    }
    const auto [first, end] = item.blocks_in(layout_, 0);
    for (int k = first; k < end; ++k) {
      const Place cell = layout_.cells.at(k * kPanelSize);
      fill([&](Stage& stage, uint64_t* barrier) {
#pragma unroll
        for (int row = 0; row < kRows; row += kPanelSize) {
          tma_load_im2col(stage.a[row], params_.input,
                          {cell.sample, cell.plane, cell.row, cell.column, item.row_tile * kRows + row}, {},
                          kPanelBytes, barrier);
        }
#pragma unroll
        for (int i = 0; i < kPanels; ++i) {
          tma_load_im2col(stage.b[i * kPanelSize], params_.source, base_of(cell, blocks[i]), shifts[i], kPanelBytes,
                          barrier);
        }
      });
    }
  }

  __device__ void release(int index) const {
    if (index >= 0 && threadIdx.x % kWarpSize == 0) {
      cuda::ptx::mbarrier_arrive(&storage_.empty_barrier[index]);
    }
  }

  __device__ void consume(const TmaItem& item, int group) {
    const Epilogue epilogue(layout_, item, params_.bias);
    typename Epilogue::Accumulators acc = {};
#pragma unroll
    for (int which = 0; which < Shape.passes; ++which) {
      const auto [first, end] = item.blocks_in(layout_, which);
      multiply(acc[which], end - first, group);
    }
    named_barrier_sync(1 + group, kWarpgroupSize);
    epilogue.fill(storage_.tables[group]);
    named_barrier_sync(1 + group, kWarpgroupSize);
    epilogue.store(storage_.tables[group], item.row_tile * kRows + group * kMTiles * 64, acc, params_.result);
  }

  __device__ void multiply(float (&acc)[kMTiles][kColumns / 2], int blocks, int group) {
    // In chunks, from one wgmma's K to the next.
    constexpr int kStep = IsWeight ? 16 * kSlabChunks : 2;
    const auto fence = [&acc] {
#pragma unroll
      for (auto& tile : acc) {
        warpgroup_fence_operand(tile);
      }
    };
    int previous = -1;
#pragma unroll 1
    for (int k = 0; k < blocks; ++k) {
      const Stage& stage = storage_.stages[state_.index];
      const uint64_t a = swizzled_descriptor<kSlabChunks>(stage.a[group * kMTiles * 64]);
      const uint64_t b = IsWeight ? panels_descriptor(stage.b, kPanelBytes) : swizzled_descriptor<kSlabChunks>(stage.b);
      mbarrier_wait(&storage_.full_barrier[state_.index], state_.phase);
      fence();
      warpgroup_arrive();
#pragma unroll
      for (int i = 0; i < 4 * kMTiles; ++i) {
        wgmma_shared<Type, IsWeight>(acc[i % kMTiles], a + (i % kMTiles * 64 * kSlabChunks + i / kMTiles * kStep),
                                     b + i / kMTiles * kStep);
      }
      warpgroup_commit_batch();
      warpgroup_wait<1>();
      release(previous);
      previous = state_.index;
      state_.advance(kStages);
    }
    warpgroup_wait<0>();
    fence();
    release(previous);
  }

  const TmaParams& params_;
  const TmaLayout& layout_;
  Storage& storage_;
  PipelineState state_;
#endif
};

}  // namespace assay::kernels::conv_transpose3d
