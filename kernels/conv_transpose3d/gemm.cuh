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

#include "assay/kernels/common/error.hpp"
#include "assay/kernels/common/hopper.cuh"
#include "assay/kernels/common/ptx.cuh"
#include "assay/kernels/conv_transpose3d/gemm_layout.hpp"

namespace assay::kernels::conv_transpose3d {

inline constexpr int kProducerGroups = 2;
inline constexpr int kGemmThreads = (kConsumerGroups + kProducerGroups) * kWarpgroupThreads;

/// Packs the weights, and launches `kernel(layout, operands, extra...)` with a block for each multiprocessor.
template <typename Kernel, typename... Extra>
void launch_gemm(Kernel* kernel, const GemmLayout& layout, const Target& target, const Operands& operands,
                 cudaStream_t stream, const Extra&... extra) {
  pack_weights(layout, operands.weight, operands.workspace, stream);
  // Always the device's limit: a smaller value could undercut another host thread's launch of the same kernel.
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, target.shared_bytes_per_block),
             "reserving shared memory");
  const int blocks = std::min(layout.tiles, target.multiprocessors);
  kernel<<<blocks, kGemmThreads, layout.shared_bytes(), stream>>>(layout, operands, extra...);
  check_cuda(cudaGetLastError(), "launching the implicit GEMM");
}

#ifdef ASSAY_HOPPER

struct GemmHeader {
  uint64_t filled[kMostStages];
  uint64_t emptied[kMostStages];
  /// The epilogue's own. What a kernel writes here before Gemm::run, all threads see after it has begun.
  alignas(kVectorBytes) float scratch[(kHeaderBytes - 2 * kMostStages * sizeof(uint64_t)) / sizeof(float)];
};

__device__ inline GemmHeader& gemm_header() {
  extern __shared__ __align__(128) float4 gemm_shared[];
  return *reinterpret_cast<GemmHeader*>(gemm_shared);
}

/// A position as a cell. Rows and columns beyond the axes' cells are padding.
struct Cell {
  int sample;
  int plane;
  int row;
  int column;

  __device__ static Cell at(const GemmLayout& layout, int position) {
    const auto [rows, column] = layout.row_pitch.divide(position);
    const auto [planes, row] = layout.plane_rows.divide(rows);
    const auto [sample, plane] = layout.sample_planes.divide(planes);
    return {sample, plane, row, column};
  }
};

struct Tile {
  int first_position;
  int group;
  int first_channel;  ///< Within the group.
  int weights;        ///< Which set of packed weights.
  int first_plane;    ///< Bounds on the planes of its cells, so that taps which find only zeros are skipped.
  int last_plane;
};

/// The phases of one pass; along width, the first of them.
struct Pass {
  int depth;
  int height;
  int width;
};

struct Stage {
  int depth_tap;
  int first_row;  ///< Among the phase's height taps.
  int rows;
  int first_chunk;
};

/// A place in the ring of stages.
struct Ring {
  int slot = 0;
  uint32_t parity = 0;

  __device__ void advance(const GemmLayout& layout) {
    if (++slot == layout.stages) {
      slot = 0;
      parity ^= 1U;
    }
  }
  [[nodiscard]] __device__ float4* stage(const GemmLayout& layout) const {
    return reinterpret_cast<float4*>(&gemm_header() + 1) + slot * layout.stage_vectors;
  }
};

/// `Positions` a consumer warpgroup, `Phases` along width side by side, and operands in `Parts` TF32 numbers.
template <int Positions, int Phases, int Parts>
class Gemm {
 public:
  using Accumulators = float[Phases][Positions / 2];

  __device__ Gemm(const GemmLayout& layout, const Operands& operands) : layout_(layout), operands_(operands) {}

  /// Called by the whole block. Each consumer thread makes an epilogue for each tile, by `make_epilogue(tile)` with the
  /// warpgroup's own first position, and calls its `add(pass, accumulators)` for each pass and then its `finish()`.
  template <typename MakeEpilogue>
  __device__ void run(const MakeEpilogue& make_epilogue) const {
    if (threadIdx.x < kMostStages) {
      cuda::ptx::mbarrier_init(&gemm_header().filled[threadIdx.x], kWarpgroupThreads);
      cuda::ptx::mbarrier_init(&gemm_header().emptied[threadIdx.x], kConsumerGroups * kWarpgroupThreads / kWarpThreads);
      cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
    }
    __syncthreads();
    const int warpgroup = __shfl_sync(~0U, static_cast<int>(threadIdx.x) / kWarpgroupThreads, 0);
    if (warpgroup < kConsumerGroups) {
      grow_registers<kConsumerRegisters>();
      consume(warpgroup, make_epilogue);
    } else {
      shrink_registers<kProducerRegisters>();
      produce(warpgroup - kConsumerGroups);
    }
  }

 private:
  static constexpr int kTilePositions = kConsumerGroups * Positions;
  static constexpr int kTapVectors = Parts * 2 * kTileChannels;
  static constexpr int kProducerWarps = kWarpgroupThreads / kWarpThreads;
  // Split operands need a second set of accumulators, and leave the producers more time.
  static constexpr int kProducerRegisters = Parts == 2 ? 56 : (Phases == 1 ? 104 : 88);
  static constexpr int kConsumerRegisters = 256 - kProducerRegisters;
  /// What each producer thread has in flight.
  static constexpr int kThreadPositions = Parts == 1 && Phases == 1 ? 5 : 2;
  static constexpr int kThreadChunks = Parts == 1 && Phases == 2 ? 2 : 1;

  template <typename Body>
  __device__ void for_each_tile(const Body& body) const {
    for (auto index = static_cast<int>(blockIdx.x); index < layout_.tiles; index += static_cast<int>(gridDim.x)) {
      const auto [run, weights] = layout_.weight_sets.divide(index);
      const auto [group, channel_tile] = layout_.channel_tiles.divide(weights);
      const Cell first = Cell::at(layout_, run * kTilePositions);
      const Cell last = Cell::at(layout_, (run + 1) * kTilePositions - 1);
      const bool one_sample = first.sample == last.sample || first.sample + 1 == layout_.batch;
      body(Tile{run * kTilePositions, group, channel_tile * kTileChannels, weights, one_sample ? first.plane : 0,
                first.sample == last.sample ? last.plane : layout_.depth.cells});
    }
  }

  template <typename Body>
  __device__ void for_each_pass(const Body& body) const {
    for (int depth = 0; depth < layout_.depth.stride; ++depth) {
      for (int height = 0; height < layout_.height.stride; ++height) {
        for (int width = 0; width < (Phases == 1 ? layout_.width.stride : 1); ++width) {
          body(Pass{depth, height, width});
        }
      }
    }
  }

  [[nodiscard]] __device__ int width_taps(const Pass& pass) const {
    return Phases == 1 ? layout_.width.phases[pass.width].taps : layout_.width.kernel;
  }

  template <typename Body>
  __device__ void for_each_stage(const Tile& tile, const Pass& pass, const Body& body) const {
    const int depth_taps = width_taps(pass) == 0 ? 0 : layout_.depth.phases[pass.depth].taps;
    const int height_taps = layout_.height.phases[pass.height].taps;
    const int stage_chunks = 1 << layout_.stage_chunk_shift;
    int shift = layout_.depth.phases[pass.depth].lead;
    for (int tap = 0; tap < depth_taps; ++tap, shift -= layout_.depth.input_step) {
      if (tile.last_plane + shift < 0 || tile.first_plane + shift >= layout_.depth.size) {
        continue;
      }
      for (int row = 0; row < height_taps; row += layout_.stage_rows) {
        for (int chunk = 0; chunk < layout_.chunks; chunk += stage_chunks) {
          body(Stage{tap, row, min(layout_.stage_rows, height_taps - row), chunk});
        }
      }
    }
  }

  /// Positions from one height tap's inputs to the next.
  [[nodiscard]] __device__ int row_shift() const { return layout_.height.input_step * layout_.row_pitch.value(); }

  __device__ void produce(int producer) const {
    Ring ring;
    int turn = 0;
    Sources sources = {};
    for_each_tile([&](const Tile& tile) {
      for_each_pass([&](const Pass& pass) {
        for_each_stage(tile, pass, [&](const Stage& stage) {
          if (turn == producer) {
            fill_stage(tile, pass, stage, ring, sources);
          }
          turn = (turn + 1) % kProducerGroups;
          ring.advance(layout_);
        });
      });
    });
  }

  /// The warps share the copies: one for each row and chunk, or for each tap if the phase skips some along width.
  __device__ void copy_weights(const Tile& tile, const Pass& pass, const Stage& stage, float4* target,
                               uint64_t* filled) const {
    const GemmAxis& width = layout_.width;
    const bool whole_rows = width_taps(pass) == width.kernel;
    const int pieces = whole_rows ? 1 : width_taps(pass);
    const int piece_vectors = (whole_rows ? width.kernel : 1) * kTapVectors;
    const int depth_tap = layout_.depth.phases[pass.depth].first_tap + stage.depth_tap * layout_.depth.tap_step;
#pragma unroll 1
    for (int line = producer_warp(); line < stage.rows << layout_.stage_chunk_shift; line += kProducerWarps) {
      const int chunk = stage.first_chunk + chunk_of(line);
      const int row = stage.first_row + (line >> layout_.stage_chunk_shift);
      const int height_tap = layout_.height.phases[pass.height].first_tap + row * layout_.height.tap_step;
      const int tap = (depth_tap * layout_.height.kernel + height_tap) * width.kernel +
                      (whole_rows ? 0 : width.phases[pass.width].first_tap);
      const auto* source = static_cast<const float4*>(operands_.workspace) +
                           int64_t{(tile.weights * layout_.chunks + chunk) * layout_.kernel_taps() + tap} * kTapVectors;
#pragma unroll 1
      for (int piece = 0; piece < pieces; ++piece) {
        if (threadIdx.x % kWarpThreads == 0) {
          start_bulk_copy(target + (line * pieces + piece) * piece_vectors,
                          source + piece * width.tap_step * kTapVectors, piece_vectors * kVectorBytes, filled);
        }
      }
    }
  }

  __device__ static int producer_warp() {
    return __shfl_sync(~0U, static_cast<int>(threadIdx.x) / kWarpThreads % kProducerWarps, 0);
  }

  /// The chunk of an index that counts chunks fastest.
  [[nodiscard]] __device__ int chunk_of(int index) const { return index & ((1 << layout_.stage_chunk_shift) - 1); }

  /// For each of a thread's positions, its input in the group's first channel; null for what lies outside the input.
  using Sources = const float* [kThreadPositions];

  __device__ void find_sources(const Tile& tile, const Pass& pass, const Stage& stage, int first, int count,
                               Sources& sources) const {
    const auto within = [](int index, int size) { return static_cast<unsigned>(index) < static_cast<unsigned>(size); };
    const int last_row = stage.first_row + stage.rows - 1;
    const int rows_ahead =
        layout_.height.phases[pass.height].lead - last_row * layout_.height.input_step - layout_.height.origin;
    const int start = tile.first_position + rows_ahead * layout_.row_pitch.value();
    const int plane_shift = layout_.depth.phases[pass.depth].lead - stage.depth_tap * layout_.depth.input_step;
    const float* group = operands_.input + int64_t{tile.group * layout_.group_in} * layout_.channel_stride;
#pragma unroll
    for (int i = 0; i < kThreadPositions; ++i) {
      const int position = first + i * kWarpgroupThreads;
      const Cell cell = Cell::at(layout_, start + position);
      const int z = cell.plane + plane_shift;
      const int y = cell.row + layout_.height.origin;
      const int x = cell.column + layout_.width.origin;
      const bool inside = position < count && cell.sample < layout_.batch && within(z, layout_.depth.size) &&
                          within(y, layout_.height.size) && within(x, layout_.width.size);
      const auto term = [](int index, int stride) {
        return static_cast<uint32_t>(index) * static_cast<uint32_t>(stride);
      };
      const uint32_t offset = term(z, layout_.strides[0]) + term(y, layout_.strides[1]) + term(x, layout_.strides[2]);
      sources[i] = inside ? group + cell.sample * layout_.sample_stride + offset : nullptr;
    }
  }

  /// The producers' instructions compete with the tensor cores for the register file, so each one counts. Neighbouring
  /// threads take neighbouring positions: loads run along width, and stores are consecutive.
  __device__ void fill_stage(const Tile& tile, const Pass& pass, const Stage& stage, const Ring& ring,
                             Sources& sources) const {
    constexpr int kBatchPositions = kThreadPositions * kWarpgroupThreads;
    const int positions = kTilePositions + (stage.rows - 1) * row_shift() + layout_.width.reach;
    const int chunks = 1 << layout_.stage_chunk_shift;
    const int warp = producer_warp();
    uint64_t* filled = &gemm_header().filled[ring.slot];
#pragma unroll 1
    for (int batch = 0; batch < positions; batch += kBatchPositions) {
      const int first = batch + static_cast<int>(threadIdx.x) % kWarpgroupThreads;
      const bool with_last = batch + kBatchPositions - kWarpgroupThreads + warp * kWarpThreads < positions;
      // They are still there from this producer's last stage, if that differed in its chunks alone.
      if (stage.first_chunk < kProducerGroups * chunks || positions > kBatchPositions) {
        find_sources(tile, pass, stage, first, positions, sources);
      }
#pragma unroll 1
      for (int chunk = 0; chunk < chunks; chunk += kThreadChunks) {
        float values[kThreadChunks][kThreadPositions][kChunkChannels];
#pragma unroll
        for (int j = 0; j < kThreadChunks; ++j) {
          if (j == 0 || chunks > 1) {
            load_chunk(sources, with_last, (stage.first_chunk + chunk + j) * kChunkChannels, values[j]);
          }
        }
        if (batch == 0 && chunk == 0) {  // While the first loads are on their way.
          wait_for_phase(&gemm_header().emptied[ring.slot], ring.parity ^ 1U);
          copy_weights(tile, pass, stage, ring.stage(layout_) + layout_.stage_input_vectors, filled);
        }
#pragma unroll
        for (int j = 0; j < kThreadChunks; ++j) {
          float4* target = ring.stage(layout_) + (chunk + j) * 2 * Parts * layout_.stage_positions + first;
#pragma unroll
          for (int i = 0; i < kThreadPositions; ++i) {
            if ((j == 0 || chunks > 1) && first + i * kWarpgroupThreads < positions) {
              store_chunk(values[j][i], target + i * kWarpgroupThreads);
            }
          }
        }
      }
    }
    cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
    cuda::ptx::mbarrier_arrive(filled);
  }

  /// Zeros for positions outside the input, and for channels past the group's last.
  __device__ void load_chunk(const Sources& sources, bool with_last, int channel,
                             float (&values)[kThreadPositions][kChunkChannels]) const {
    int offsets[kChunkChannels];
#pragma unroll
    for (int k = 0; k < kChunkChannels; ++k) {
      offsets[k] = opaque(static_cast<int>(static_cast<uint32_t>(channel + k) * layout_.channel_stride));
    }
    const auto load = [&](int channels) {
#pragma unroll
      for (int i = 0; i < kThreadPositions; ++i) {
        if (i + 1 < kThreadPositions || with_last) {
#pragma unroll
          for (int k = 0; k < kChunkChannels; ++k) {
            values[i][k] = k < channels ? load_or_zero(sources[i], offsets[k]) : 0;
          }
        }
      }
    };
    if (const int present = layout_.group_in - channel; present >= kChunkChannels) {
      load(kChunkChannels);
    } else {
      load(present);
    }
  }

  __device__ void store_chunk(const float (&values)[kChunkChannels], float4* target) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float* four = values + 4 * half;
      const float4 high{round_to_tf32(four[0]), round_to_tf32(four[1]), round_to_tf32(four[2]), round_to_tf32(four[3])};
      target[half * layout_.stage_positions] = high;
      if constexpr (Parts == 2) {
        target[(2 + half) * layout_.stage_positions] = {
            round_to_tf32(four[0] - high.x), round_to_tf32(four[1] - high.y), round_to_tf32(four[2] - high.z),
            round_to_tf32(four[3] - high.w)};
      }
    }
  }

  template <typename MakeEpilogue>
  __device__ void consume(int consumer, const MakeEpilogue& make_epilogue) const {
    Ring ring;
    for_each_tile([&](Tile tile) {
      tile.first_position += consumer * Positions;
      auto epilogue = make_epilogue(tile);
      for_each_pass([&](const Pass& pass) {
        Accumulators sums = {};
        pin_all(sums);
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

  __device__ static void release(int slot) {
    if (threadIdx.x % kWarpThreads == 0 && slot >= 0) {
      cuda::ptx::mbarrier_arrive(&gemm_header().emptied[slot]);
    }
  }

  __device__ static void pin_all(Accumulators& sums) {
#pragma unroll
    for (int i = 0; i < Phases; ++i) {
      pin_accumulators(sums[i]);
    }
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

  const GemmLayout& layout_;
  const Operands& operands_;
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
    *reinterpret_cast<float2*>(target) = values;
  } else {
    target[0] = values.x;
    if (wanted) {
      target[step] = values.y;
    }
  }
}

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels::conv_transpose3d
