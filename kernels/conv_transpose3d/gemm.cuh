// The implicit GEMM's pipeline, which a kernel completes with an epilogue. gemm_layout.hpp has the geometry.
//
// One persistent block a multiprocessor takes tiles of 64 output channels by a run of positions, and makes one *pass*
// over a tile for each phase. Channels are the rows of the wgmma, so that a thread holds runs of one channel's outputs.
//
// Two producer warpgroups take turns to fill the stages of a ring in shared memory. They read float32 inputs where they
// lie, round or split them to TF32, and store them position by position, which is the transposition that wgmma needs.
// Packed weights arrive by bulk copy. Two consumer warpgroups each own half of the tile's positions, in registers. A
// tap is one wgmma whose input descriptor starts a few positions later.
//
// At fp32 each product is three: low by high, high by low, high by high. The tensor cores add toward zero, so each
// stage's sum starts from nothing and is then added to the accumulators by a rounding addition.
#pragma once

#include <algorithm>

#include "assay/kernels/common/launch.cuh"
#include "assay/kernels/conv_transpose3d/gemm_consumer.cuh"
#include "assay/kernels/conv_transpose3d/gemm_producer.cuh"

namespace assay::kernels::conv_transpose3d {

inline constexpr int kGemmThreads = (kConsumerGroups + kProducerGroups) * kWarpgroupThreads;

/// Packs the weights, and launches `kernel(layout, operands, extra...)` with a block for each multiprocessor.
template <typename Kernel, typename... Extra>
void launch_gemm(Kernel* kernel, GemmLayout layout, const Target& target, const Operands& operands, cudaStream_t stream,
                 const Extra&... extra) {
  layout.aligned_pairs = layout.aligned_pairs && reinterpret_cast<uintptr_t>(operands.input) % sizeof(float2) == 0;
  pack_weights(layout, operands.weight, operands.workspace, stream);
  // The kernel sets up its barriers before it waits for the packed weights.
  const Grid grid{
      .blocks = dim3(std::min(layout.tiles, target.multiprocessors)),
      .threads = kGemmThreads,
      .shared_bytes = layout.shared_bytes(),
      .overlaps = true,
  };
  launch(kernel, grid, target, stream, layout, operands, extra...);
}

#ifdef ASSAY_HOPPER

/// Called by the whole block. Sets up the ring, shares out the registers, and gives each warpgroup its role and number.
template <int ProducerRegisters, typename Consume, typename Produce>
__device__ void split_roles(const Consume& consume, const Produce& produce) {
  constexpr int kConsumerRegisters = 256 - ProducerRegisters;
  if (threadIdx.x < kMostStages) {
    cuda::ptx::mbarrier_init(&gemm_header().filled[threadIdx.x], kWarpgroupThreads);
    cuda::ptx::mbarrier_init(&gemm_header().emptied[threadIdx.x], kConsumerGroups * kWarpgroupThreads / kWarpThreads);
    cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
  }
  __syncthreads();
  const int warpgroup = __shfl_sync(~0U, static_cast<int>(threadIdx.x) / kWarpgroupThreads, 0);
  if (warpgroup < kConsumerGroups) {
    grow_registers<kConsumerRegisters>();
    consume(warpgroup);
  } else {
    shrink_registers<ProducerRegisters>();
    produce(warpgroup - kConsumerGroups);
  }
}

/// Called by the whole block, with `Positions` a consumer warpgroup, `Phases` along width side by side, and operands in
/// `Parts` TF32 numbers. Each consumer thread makes an epilogue for each tile, by `make_epilogue(tile)` with its
/// warpgroup's own first position, and calls its `add(pass, accumulators)` for each pass and then its `finish()`.
template <int Positions, int Phases, int Parts, typename MakeEpilogue>
__device__ void run_gemm(const GemmLayout& layout, const Operands& operands, const MakeEpilogue& make_epilogue) {
  // Split operands need a second set of accumulators, and leave the producers more time.
  constexpr int kProducerRegisters = Parts == 2 ? 56 : (Phases == 1 ? 104 : 72);
  split_roles<kProducerRegisters>(
      [&](int consumer) { GemmConsumer<Positions, Phases, Parts>(layout).run(consumer, make_epilogue); },
      [&](int producer) { GemmProducer<Positions, Phases, Parts>(layout, operands).run(producer); });
}

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels::conv_transpose3d
