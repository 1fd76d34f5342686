// The implicit GEMM's consumer warpgroups: the wgmma mainloop, which hands its accumulators to an epilogue.
// A is the weights, and B the inputs.
#pragma once

#include "assay/kernels/common/dtype.cuh"
#include "assay/kernels/common/sm90/wgmma.cuh"
#include "assay/kernels/conv_transpose3d/schedule.cuh"

namespace assay::kernels::conv_transpose3d {

#ifdef ASSAY_HOPPER

/// Issues one stage in 3xTF32, and waits for it. `for_each_wgmma(body)` calls `body(a, b)` with the high parts, and the
/// low parts lie `low_a` and `low_b` vectors after them. The tensor cores round toward zero, so the stage has a partial
/// accumulator of its own. The two products with a low part go first, while truncating that accumulator costs little.
template <int Count, typename ForEach>
__device__ void add_3xtf32(float (&acc)[Count], int low_a, int low_b, const ForEach& for_each_wgmma) {
  float partial[Count];
  bool begun = false;
  warpgroup_arrive();
  for_each_wgmma([&](MatrixDescriptor a, MatrixDescriptor b) {
    wgmma_tf32(partial, a + low_a, b, begun);
    wgmma_tf32(partial, a, b + low_b, true);
    begun = true;
  });
  for_each_wgmma([&](MatrixDescriptor a, MatrixDescriptor b) { wgmma_tf32(partial, a, b, true); });
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(partial);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    acc[i] += partial[i];
  }
}

template <int Positions, int Phases, int Parts, DType Type = DType::kFloat32>
class GemmConsumer : GemmSchedule {
 public:
  __device__ explicit GemmConsumer(const GemmLayout& layout) : GemmSchedule(layout, Positions, Phases) {}

  template <typename MakeEpilogue>
  __device__ void run(int consumer, const MakeEpilogue& make_epilogue) const {
    PipelineState read_state;
    for_each_tile([&](Tile tile) {
      tile.first_position += consumer * Positions;
      auto epilogue = make_epilogue(tile);
      for_each_pass([&](const Pass& pass) {
        Accumulators acc;
        clear(acc);
        if (Parts == 1 && layout_.has_triple) {
          mainloop_width3(consumer, tile, pass, read_state, acc);
        } else {
          for_each_stage(tile, pass, [&](const Stage& stage) {
            const auto [weights, inputs] = wait_for_stage(consumer, stage, read_state);
            mma_stage(pass, stage, weights, inputs, acc);
            release(read_state.index);
            read_state.advance(layout_.stages);
          });
        }
        epilogue.add(pass, acc);
      });
      epilogue.finish();
    });
  }

 private:
  using Accumulators = float[Phases][Positions / 2];

  static constexpr int kTapVectors = Parts * 2 * kTileChannels;

  struct StageOperands {
    MatrixDescriptor weights;
    MatrixDescriptor inputs;  ///< Those of the stage's first row.
  };

  __device__ StageOperands wait_for_stage(int consumer, const Stage& stage, const PipelineState& read_state) const {
    const float4* start = stage_buffer(layout_, read_state);
    mbarrier_wait(&shared_storage().full_barrier[read_state.index], read_state.phase);
    return {
        MatrixDescriptor::at(start + layout_.stage_input_vectors, kTileChannels),
        MatrixDescriptor::at(start + consumer * Positions + (stage.rows - 1) * row_shift(), layout_.stage_positions)};
  }

  __device__ static void fence_accumulators(Accumulators& acc) {
#pragma unroll
    for (int i = 0; i < Phases; ++i) {
      warpgroup_fence_operand(acc[i]);
    }
  }

  __device__ static void clear(Accumulators& acc) {
#pragma unroll
    for (int i = 0; i < Phases * Positions / 2; ++i) {
      acc[i / (Positions / 2)][i % (Positions / 2)] = 0;
    }
    fence_accumulators(acc);
  }

  /// A whole pass for a filter of width 3. Its wgmmas come in fixed batches of three, so they need no table. The tensor
  /// cores stay busy between stages, because a stage is released when the next one's first batch is in flight.
  __device__ void mainloop_width3(int consumer, const Tile& tile, const Pass& pass, PipelineState& read_state,
                                  Accumulators& acc) const {
    const int chunk_step = 2 * layout_.stage_positions;
    const int row_step = chunk_step - (chunk_step << layout_.stage_chunk_shift) - row_shift();
    int previous = -1;
    for_each_stage(tile, pass, [&](const Stage& stage) {
      StageOperands at = wait_for_stage(consumer, stage, read_state);
      const auto mma_row_chunk = [&](int row_chunk) {
        warpgroup_arrive();
#pragma unroll
        for (int tap = 0; tap < 3; ++tap) {
          wgmma<Type>(acc[tap == 0 ? 0 : Phases - 1], at.weights + layout_.triple[tap].weights,
                      at.inputs + layout_.triple[tap].inputs, true);
        }
        warpgroup_commit_batch();
        at = {at.weights + 3 * kTapVectors, at.inputs + (chunk_of(row_chunk + 1) == 0 ? row_step : chunk_step)};
      };
      mma_row_chunk(0);
      warpgroup_wait<1>();
      release(previous);
      previous = read_state.index;
      read_state.advance(layout_.stages);
#pragma unroll 1
      for (int row_chunk = 1; row_chunk < stage.rows << layout_.stage_chunk_shift; ++row_chunk) {
        mma_row_chunk(row_chunk);
      }
    });
    warpgroup_wait<0>();
    fence_accumulators(acc);
    release(previous);
  }

  /// Calls `body(weights, inputs)` for each row, chunk and tap of the stage that belongs to this phase along width.
  template <typename Body>
  __device__ void for_each_wgmma(int phase, const Stage& stage, MatrixDescriptor weights, MatrixDescriptor inputs,
                                 const Body& body) const {
    const int first = layout_.first_products[phase];
    const int count = (stage.rows * layout_.width.phases[phase].taps) << layout_.stage_chunk_shift;
#pragma unroll(Positions < 128 ? 2 : 3)
    for (int i = 0; i < count; ++i) {
      const Product product = layout_.products[first + i];
      body(weights + product.weights, inputs + product.inputs);
    }
  }

  __device__ void mma_stage(const Pass& pass, const Stage& stage, MatrixDescriptor weights, MatrixDescriptor inputs,
                            Accumulators& acc) const {
    if constexpr (Parts == 1) {
      warpgroup_arrive();
#pragma unroll
      for (int i = 0; i < Phases; ++i) {
        for_each_wgmma(pass.width + i, stage, weights, inputs,
                       [&](MatrixDescriptor a, MatrixDescriptor b) { wgmma<Type>(acc[i], a, b, true); });
      }
      warpgroup_commit_batch();
      warpgroup_wait<0>();
      fence_accumulators(acc);
    } else if (const int row_chunks = stage.rows << layout_.stage_chunk_shift;
               Phases == 2 && layout_.has_triple && (row_chunks == 2 || row_chunks == 4)) {
      row_chunks == 2 ? width3_3xtf32<2>(weights, inputs, acc) : width3_3xtf32<4>(weights, inputs, acc);
    } else {
#pragma unroll
      for (int i = 0; i < Phases; ++i) {
        if (layout_.width.phases[pass.width + i].taps > 0) {
          add_3xtf32(acc[i], 2 * kTileChannels, 2 * layout_.stage_positions,
                     [&](const auto& body) { for_each_wgmma(pass.width + i, stage, weights, inputs, body); });
        }
      }
    }
  }

  /// A stage in 3xTF32 for two phases of a filter of width 3. Unrolled, its wgmmas take fewer instructions to issue.
  template <int RowChunks>
  __device__ void width3_3xtf32(MatrixDescriptor weights, MatrixDescriptor inputs, Accumulators& acc) const {
#pragma unroll
    for (int phase = 0; phase < Phases; ++phase) {
      add_3xtf32(acc[phase], 2 * kTileChannels, 2 * layout_.stage_positions, [&](const auto& body) {
#pragma unroll
        for (int i = 0; i < RowChunks * (phase + 1); ++i) {
          const Product product = layout_.products[i >> phase];
          const Product first = layout_.triple[0];
          const Product tap = layout_.triple[phase + (i & phase)];
          body(weights + (tap.weights + (i >> phase) * 3 * kTapVectors),
               inputs + (product.inputs - first.inputs + tap.inputs));
        }
      });
    }
  }
};

/// Of a tile's 64 channels, a consumer thread holds this one and the one 8 further.
__device__ inline int thread_channel() {
  const auto thread = static_cast<int>(threadIdx.x) % kWarpgroupSize;
  return thread / kWarpSize * 16 + thread % kWarpSize / 4;
}

/// Of every eight positions, a consumer thread holds this one and the next.
__device__ inline int thread_position() { return static_cast<int>(threadIdx.x) % 4 * 2; }

/// Stores the first value, and the second `step` floats later if there is one. If `aligned`, both are one 64-bit store.
__device__ inline void store_pair(float* target, float2 values, bool aligned, bool has_second, int step) {
  if (aligned) {
    __stcs(reinterpret_cast<float2*>(target), values);  // Nothing reads it soon, so L2 is left to the inputs.
  } else {
    target[0] = values.x;
    if (has_second) {
      target[step] = values.y;
    }
  }
}

/// The same in 16 bits.
template <typename T>
__device__ void store_pair(T* target, float2 values, bool aligned, bool has_second, int step) {
  if (aligned) {
    __stcs(reinterpret_cast<uint32_t*>(target), pack2(values.x, values.y, kDTypeOf<T>));
  } else {
    target[0] = static_cast<T>(values.x);
    if (has_second) {
      target[step] = static_cast<T>(values.y);
    }
  }
}

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels::conv_transpose3d
