// The implicit GEMM's producer warpgroups, which take turns to fill a stage. Weights arrive by bulk copy. Inputs pass
// through registers, where they are rounded to TF32 or split for 3xTF32, and are stored K-major.
#pragma once

#include "assay/kernels/common/sm80/load_store.cuh"
#include "assay/kernels/common/sm80/math.cuh"
#include "assay/kernels/common/sm90/pdl.cuh"
#include "assay/kernels/common/sm90/warpgroup.cuh"
#include "assay/kernels/conv_transpose3d/schedule.cuh"

namespace assay::kernels::conv_transpose3d {

#ifdef ASSAY_HOPPER

/// `Stacked` is GemmShape::stacked_channels.
template <int Positions, int Phases, int Parts, int Stacked = 0, DType Type = DType::kFloat32>
class GemmProducer : GemmSchedule {
 public:
  __device__ GemmProducer(const GemmLayout& layout, const Operands& operands)
      : GemmSchedule(layout, Positions, Phases, Stacked > 0), operands_(operands) {}

  __device__ void run(int producer) const {
    pdl_wait();  // Programmatic dependent launch: the kernel before this one packs the weights.
    PipelineState write_state;
    int turn = 0;
    Pairs pairs = {};
    for_each_tile([&](const Tile& tile) {
      for_each_pass([&](const Pass& pass) {
        for_each_stage(tile, pass, [&](const Stage& stage) {
          if (turn == producer) {
            fill_stage(tile, pass, stage, write_state, pairs);
          }
          turn = (turn + 1) % kProducerGroups;
          write_state.advance(layout_.stages);
        });
      });
    });
  }

 private:
  static constexpr bool kIsFloat = Type == DType::kFloat32;
  using Element = std::conditional_t<kIsFloat, float, uint16_t>;

  static constexpr int kChannels = 2 * kVectorBytes / sizeof(Element);
  static constexpr int kTapVectors = Parts * 2 * (Stacked > 0 ? kStackedTaps * Stacked : kTileChannels);
  static constexpr int kProducerWarps = kWarpgroupSize / kWarpSize;
  /// Only these producers have the registers to remember addresses from stage to stage.
  static constexpr bool kKeepsPairs = Parts == 1 && Phases == 1;
  /// What each producer thread has in flight.
  static constexpr int kThreadPairs = kKeepsPairs ? (Stacked > 0 ? 2 : 3) : 1;
  static constexpr int kThreadChunks = Parts == 1 && Phases == 2 ? 2 : 1;

  /// The warps share the copies: one for each row and chunk, or for each tap if the phase skips some along width.
  __device__ void copy_weights(const Tile& tile, const Pass& pass, const Stage& stage, float4* target,
                               uint64_t* full_barrier) const {
    const GemmAxis& width = layout_.width;
    const bool whole_rows = width_taps(pass) == width.kernel;
    const int pieces = whole_rows ? 1 : width_taps(pass);
    const int piece_vectors = (whole_rows ? width.kernel : 1) * kTapVectors;
    const int depth_tap = layout_.depth.phases[pass.depth].first_tap + stage.depth_tap * layout_.depth.tap_step;
#pragma unroll 1
    for (int row_chunk = producer_warp(); row_chunk < stage.rows << layout_.stage_chunk_shift;
         row_chunk += kProducerWarps) {
      const int chunk = stage.first_chunk + chunk_of(row_chunk);
      const int row = stage.first_row + (row_chunk >> layout_.stage_chunk_shift);
      const int height_tap = layout_.height.phases[pass.height].first_tap + row * layout_.height.tap_step;
      const int tap = (depth_tap * layout_.height.kernel + height_tap) * width.kernel +
                      (whole_rows ? 0 : width.phases[pass.width].first_tap);
      const auto* source = static_cast<const float4*>(operands_.workspace) +
                           int64_t{(tile.weights * layout_.chunks + chunk) * layout_.kernel_taps() + tap} * kTapVectors;
#pragma unroll 1
      for (int piece = 0; piece < pieces; ++piece) {
        if (threadIdx.x % kWarpSize == 0) {
          cp_async_bulk(target + (row_chunk * pieces + piece) * piece_vectors,
                        source + piece * width.tap_step * kTapVectors, piece_vectors * kVectorBytes, full_barrier);
        }
      }
    }
  }

  __device__ static int producer_warp() {
    return __shfl_sync(~0U, static_cast<int>(threadIdx.x) / kWarpSize % kProducerWarps, 0);
  }

  /// A producer thread stages pairs of neighbouring positions. The pitch is even, so a pair lies in one row.
  struct Pair {
    const Element* start;  ///< The first one's input, in the group's first channel.
    int inside;            ///< A bit for each of the two that lies inside the input.
  };
  using Pairs = Pair[kThreadPairs];
  /// By pair, position and channel. In 16 bits a word holds both positions, and goes by odd or even channel instead.
  using Values = float[kThreadPairs][2][kChunkChannels];

  /// Positions from one of a thread's pairs to its next.
  static constexpr int kPairStep = 2 * kWarpgroupSize;

  __device__ void find_pairs(const Tile& tile, const Pass& pass, const Stage& stage, int first, int count,
                             Pairs& pairs) const {
    const auto within = [](int index, int size) { return static_cast<unsigned>(index) < static_cast<unsigned>(size); };
    const auto offset_of = [](int index, int stride) {
      return static_cast<uint32_t>(index) * static_cast<uint32_t>(stride);
    };
    const int last_row = stage.first_row + stage.rows - 1;
    const int rows_ahead =
        layout_.height.phases[pass.height].lead - last_row * layout_.height.input_step - layout_.height.origin;
    const int start = tile.first_position + rows_ahead * layout_.row_pitch.value();
    const int plane_shift = layout_.depth.phases[pass.depth].lead - stage.depth_tap * layout_.depth.input_step;
    const Element* group = reinterpret_cast<const Element*>(operands_.input) +
                           int64_t{tile.group * layout_.group_in} * layout_.channel_stride;
#pragma unroll
    for (int i = 0; i < kThreadPairs; ++i) {
      const int position = first + i * kPairStep;
      const Cell cell = Cell::at(layout_, start + position);
      const int z = cell.plane + plane_shift;
      const int y = cell.row + layout_.height.origin;
      const int x = cell.column + layout_.width.origin;
      const bool row_inside = position < count && cell.sample < layout_.batch && within(z, layout_.depth.size) &&
                              within(y, layout_.height.size);
      const uint32_t offset =
          offset_of(z, layout_.strides[0]) + offset_of(y, layout_.strides[1]) + offset_of(x, layout_.strides[2]);
      pairs[i] = {
          group + cell.sample * layout_.sample_stride + static_cast<int>(offset),
          row_inside ? (within(x, layout_.width.size) ? 1 : 0) + (within(x + 1, layout_.width.size) ? 2 : 0) : 0};
    }
  }

  /// The producers' instructions compete with the tensor cores for the register file, so each one counts. Neighbouring
  /// threads take neighbouring pairs, so loads run along width.
  __device__ void fill_stage(const Tile& tile, const Pass& pass, const Stage& stage, const PipelineState& write_state,
                             Pairs& pairs) const {
    constexpr int kBatchPositions = kThreadPairs * kPairStep;
    const int positions = tile_positions_ + (stage.rows - 1) * row_shift() + layout_.width.reach;
    const int chunks = 1 << layout_.stage_chunk_shift;
    const int warp = producer_warp();
    uint64_t* full_barrier = &shared_storage().full_barrier[write_state.index];
#pragma unroll 1
    for (int batch = 0; batch < positions; batch += kBatchPositions) {
      const int first = batch + 2 * (static_cast<int>(threadIdx.x) % kWarpgroupSize);
      const bool with_last = batch + kBatchPositions - kPairStep + 2 * warp * kWarpSize < positions;
      // They are still there from this producer's last stage, if that differed in its chunks alone.
      if (!kKeepsPairs || stage.first_chunk < kProducerGroups * chunks || positions > kBatchPositions) {
        find_pairs(tile, pass, stage, first, positions, pairs);
      }
#pragma unroll 1
      for (int chunk = 0; chunk < chunks; chunk += kThreadChunks) {
        Values values[kThreadChunks];
#pragma unroll
        for (int j = 0; j < kThreadChunks; ++j) {
          if (j == 0 || chunks > 1) {
            load_chunk(pairs, with_last, (stage.first_chunk + chunk + j) * kChannels, values[j]);
          }
        }
        if (batch == 0 && chunk == 0) {  // While the first loads are on their way.
          mbarrier_wait(&shared_storage().empty_barrier[write_state.index], write_state.phase ^ 1U);
          copy_weights(tile, pass, stage, stage_buffer(layout_, write_state) + layout_.stage_input_vectors,
                       full_barrier);
        }
#pragma unroll
        for (int j = 0; j < kThreadChunks; ++j) {
          float4* target =
              stage_buffer(layout_, write_state) + (chunk + j) * 2 * Parts * layout_.stage_positions + first;
#pragma unroll
          for (int i = 0; i < kThreadPairs; ++i) {
            if ((j == 0 || chunks > 1) && first + i * kPairStep < positions) {
              store_pair(values[j][i], target + i * kPairStep);
            }
          }
        }
      }
    }
    // wgmma reads shared memory through the async proxy, which must see these stores.
    cuda::ptx::fence_proxy_async(cuda::ptx::space_shared);
    cuda::ptx::mbarrier_arrive(full_barrier);
  }

  /// Zeros for positions outside the input, and for channels past the group's last. Unless `with_last`, the warp's last
  /// pairs are all past the stage's end, and are left out.
  __device__ void load_chunk(const Pairs& pairs, bool with_last, int channel, Values& values) const {
    const int present = layout_.group_in - channel;
    const auto for_each_load = [&](const auto& load) {
#pragma unroll
      for (int i = 0; i < kThreadPairs; ++i) {
        if (i + 1 < kThreadPairs || with_last) {
#pragma unroll
          for (int k = 0; k < kChunkChannels; ++k) {
            const auto of_channel = [&](int own) {
              return load(pairs[i], own,
                          static_cast<int>(static_cast<uint32_t>(channel + own) * layout_.channel_stride));
            };
            float2 both;
            if constexpr (kIsFloat) {
              both = of_channel(k);
            } else {
              both = {of_channel(2 * k), of_channel(2 * k + 1)};
            }
            values[i][0][k] = both.x;
            values[i][1][k] = both.y;
          }
        }
      }
    };
    if constexpr (!kIsFloat) {
      // With one phase, the producers lack the registers for a case more.
      if (Phases == 2 && layout_.aligned_pairs && present >= kChannels) {
        const int words = layout_.channel_stride / 2;
        for_each_load([&](const Pair& pair, int k, int /*offset*/) {
          return ldg32_or_zero(pair.inside, reinterpret_cast<const float*>(pair.start), (channel + k) * words);
        });
      } else if (layout_.aligned_pairs) {
        for_each_load([present](const Pair& pair, int k, int offset) {
          return ldg32_or_zero(k < present ? pair.inside : 0, reinterpret_cast<const float*>(pair.start), offset >> 1);
        });
      } else {
        for_each_load([&](const Pair& pair, int k, int offset) {
          const int inside = k < present ? pair.inside : 0;
          const uint32_t first = (inside & 1) != 0 ? pair.start[offset] : 0;
          const uint32_t second = (inside & 2) != 0 ? pair.start[offset + layout_.strides[2]] : 0;
          return __uint_as_float(first | second << 16U);
        });
      }
    } else if (layout_.aligned_pairs && present >= kChunkChannels) {
      for_each_load(
          [](const Pair& pair, int /*k*/, int offset) { return ldg64_or_zero(pair.inside, pair.start, offset); });
    } else {
      for_each_load([&](const Pair& pair, int k, int offset) {
        const int inside = k < present ? pair.inside : 0;
        return float2{ldg32_or_zero(inside & 1, pair.start, offset),
                      ldg32_or_zero(inside & 2, pair.start + layout_.strides[2], offset)};
      });
    }
  }

  __device__ void store_pair(const float (&values)[2][kChunkChannels], float4* target) const {
    if constexpr (kIsFloat) {
      store_chunk(values[0], target);
      store_chunk(values[1], target + 1);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto two = [&, first = i / 2 * 4](int k) {
          return __uint_as_float(__byte_perm(__float_as_uint(values[0][first + k]),
                                             __float_as_uint(values[1][first + k]), i % 2 == 0 ? 0x5410 : 0x7632));
        };
        target[i / 2 * layout_.stage_positions + i % 2] = {two(0), two(1), two(2), two(3)};
      }
    }
  }

  __device__ void store_chunk(const float (&values)[kChunkChannels], float4* target) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float* vector = values + 4 * half;
      const float4 high{round_to_tf32(vector[0]), round_to_tf32(vector[1]), round_to_tf32(vector[2]),
                        round_to_tf32(vector[3])};
      target[half * layout_.stage_positions] = high;
      if constexpr (Parts == 2) {
        target[(2 + half) * layout_.stage_positions] = {
            round_to_tf32(vector[0] - high.x), round_to_tf32(vector[1] - high.y), round_to_tf32(vector[2] - high.z),
            round_to_tf32(vector[3] - high.w)};
      }
    }
  }

  const Operands& operands_;
};

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels::conv_transpose3d
