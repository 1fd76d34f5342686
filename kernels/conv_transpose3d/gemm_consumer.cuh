// The implicit GEMM's consumers: from the ring of stages through the tensor cores to an epilogue.
#pragma once

#include "assay/kernels/conv_transpose3d/gemm_schedule.cuh"

namespace assay::kernels::conv_transpose3d {

#ifdef ASSAY_HOPPER

template <int Positions, int Phases, int Parts>
class GemmConsumer : GemmSchedule {
 public:
  __device__ explicit GemmConsumer(const GemmLayout& layout) : GemmSchedule(layout, Positions, Phases) {}

  template <typename MakeEpilogue>
  __device__ void run(int consumer, const MakeEpilogue& make_epilogue) const {
    Ring ring;
    for_each_tile([&](Tile tile) {
      tile.first_position += consumer * Positions;
      auto epilogue = make_epilogue(tile);
      for_each_pass([&](const Pass& pass) {
        Accumulators sums;
        clear(sums);
        if (Parts == 1 && layout_.has_triple) {
          multiply_triples(consumer, tile, pass, ring, sums);
        } else {
          for_each_stage(tile, pass, [&](const Stage& stage) {
            const auto [weights, inputs] = wait_for_stage(consumer, stage, ring);
            multiply_stage(pass, stage, weights, inputs, sums);
            release(ring.slot);
            ring.advance(layout_);
          });
        }
        epilogue.add(pass, sums);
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

  __device__ StageOperands wait_for_stage(int consumer, const Stage& stage, const Ring& ring) const {
    const float4* start = ring.stage(layout_);
    wait_for_phase(&gemm_header().filled[ring.slot], ring.parity);
    return {
        MatrixDescriptor::at(start + layout_.stage_input_vectors, kTileChannels),
        MatrixDescriptor::at(start + consumer * Positions + (stage.rows - 1) * row_shift(), layout_.stage_positions)};
  }

  __device__ static void pin_all(Accumulators& sums) {
#pragma unroll
    for (int i = 0; i < Phases; ++i) {
      pin_accumulators(sums[i]);
    }
  }

  __device__ static void clear(Accumulators& sums) {
#pragma unroll
    for (int i = 0; i < Phases * Positions / 2; ++i) {
      sums[i / (Positions / 2)][i % (Positions / 2)] = 0;
    }
    pin_all(sums);
  }

  /// A whole pass for a kernel of width 3. Its products come in fixed groups, so they need no table, and the tensor
  /// cores need not run dry between stages: a stage is released when the next one's first group is under way.
  __device__ void multiply_triples(int consumer, const Tile& tile, const Pass& pass, Ring& ring,
                                   Accumulators& sums) const {
    const int chunk_step = 2 * layout_.stage_positions;
    const int row_step = chunk_step - (chunk_step << layout_.stage_chunk_shift) - row_shift();
    int previous = -1;
    for_each_stage(tile, pass, [&](const Stage& stage) {
      StageOperands at = wait_for_stage(consumer, stage, ring);
      const auto multiply_line = [&](int line) {
        begin_products();
#pragma unroll
        for (int tap = 0; tap < 3; ++tap) {
          multiply_tf32(sums[tap == 0 ? 0 : Phases - 1], at.weights + layout_.triple[tap].weights,
                        at.inputs + layout_.triple[tap].inputs, true);
        }
        commit_products();
        at = {at.weights + 3 * kTapVectors, at.inputs + (chunk_of(line + 1) == 0 ? row_step : chunk_step)};
      };
      multiply_line(0);
      wait_for_products<1>();
      release(previous);
      previous = ring.slot;
      ring.advance(layout_);
#pragma unroll 1
      for (int line = 1; line < stage.rows << layout_.stage_chunk_shift; ++line) {
        multiply_line(line);
      }
    });
    wait_for_products<0>();
    pin_all(sums);
    release(previous);
  }

  /// Calls `body(weights, inputs)` for each row, chunk and tap of the stage that belongs to this phase along width.
  template <typename Body>
  __device__ void for_each_product(int phase, const Stage& stage, MatrixDescriptor weights, MatrixDescriptor inputs,
                                   const Body& body) const {
    const int first = layout_.first_products[phase];
    const int count = (stage.rows * layout_.width.phases[phase].taps) << layout_.stage_chunk_shift;
#pragma unroll(Positions < 128 ? 2 : 3)
    for (int i = 0; i < count; ++i) {
      const Product product = layout_.products[first + i];
      body(weights + product.weights, inputs + product.inputs);
    }
  }

  __device__ void multiply_stage(const Pass& pass, const Stage& stage, MatrixDescriptor weights,
                                 MatrixDescriptor inputs, Accumulators& sums) const {
    if constexpr (Parts == 1) {
      begin_products();
#pragma unroll
      for (int i = 0; i < Phases; ++i) {
        for_each_product(pass.width + i, stage, weights, inputs,
                         [&](MatrixDescriptor a, MatrixDescriptor b) { multiply_tf32(sums[i], a, b, true); });
      }
      commit_products();
      wait_for_products<0>();
      pin_all(sums);
    } else {
#pragma unroll
      for (int i = 0; i < Phases; ++i) {
        if (layout_.width.phases[pass.width + i].taps > 0) {
          add_split_products(pass.width + i, stage, weights, inputs, sums[i]);
        }
      }
    }
  }

  /// The small products go first, while the sum is small too and truncating it costs little.
  __device__ void add_split_products(int phase, const Stage& stage, MatrixDescriptor weights, MatrixDescriptor inputs,
                                     float (&sums)[Positions / 2]) const {
    float partial[Positions / 2];
    bool begun = false;
    begin_products();
    for_each_product(phase, stage, weights, inputs, [&](MatrixDescriptor a, MatrixDescriptor b) {
      multiply_tf32(partial, a + 2 * kTileChannels, b, begun);
      multiply_tf32(partial, a, b + 2 * layout_.stage_positions, true);
      begun = true;
    });
    for_each_product(phase, stage, weights, inputs,
                     [&](MatrixDescriptor a, MatrixDescriptor b) { multiply_tf32(partial, a, b, true); });
    commit_products();
    wait_for_products<0>();
    pin_accumulators(partial);
#pragma unroll
    for (int i = 0; i < Positions / 2; ++i) {
      sums[i] += partial[i];
    }
  }
};

/// Of a tile's 64 channels, a consumer thread holds this one and the one 8 further.
__device__ inline int thread_channel() {
  const auto thread = static_cast<int>(threadIdx.x) % kWarpgroupThreads;
  return thread / kWarpThreads * 16 + thread % kWarpThreads / 4;
}

/// Of every eight positions, a consumer thread holds this one and the next.
__device__ inline int thread_position() { return static_cast<int>(threadIdx.x) % 4 * 2; }

/// Stores the first value, and the second `step` floats later if it is `wanted`; as one vector if all pairs are
/// `aligned`.
__device__ inline void store_pair(float* target, float2 values, bool aligned, bool wanted, int step) {
  if (aligned) {
    __stcs(reinterpret_cast<float2*>(target), values);  // Nothing reads it soon, so L2 is left to the inputs.
  } else {
    target[0] = values.x;
    if (wanted) {
      target[step] = values.y;
    }
  }
}

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels::conv_transpose3d
