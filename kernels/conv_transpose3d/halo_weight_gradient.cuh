// The halo kernel for the weight's gradient.
//
// A block owns a run of taps, one stage of output channels, and up to 64 input channels. It goes through its share of
// the tiles, with the sums in registers. A *unit* is one chunk of one tap, and so a few rows of A. A is read transposed
// from the box of the output's gradient, and the slabs hold the input. Where the kernel equals the stride, the sums of
// A's rows give the gradient of the bias.
#pragma once

#include "assay/kernels/conv_transpose3d/halo_mainloop.cuh"

namespace assay::kernels::conv_transpose3d {

/// Copies the slabs of one tile after another, packed or straight from the input. Then the header's second table says
/// where each chunk of a tile starts.
template <int Columns, bool IsPacked>
class InputSlabs {
 public:
  __device__ InputSlabs(const HaloLayout& layout, const HaloBuffers& buffers, int group, int column_tile, int tile)
      : layout_(layout),
        packed_(layout, buffers,
                (group * layout.column_tiles.value() + column_tile) * layout.set_slabs() +
                    int64_t{tile} * layout.tile_slabs()),
        input_(static_cast<const uint16_t*>(buffers.factor) + group * layout.other.group_stride +
               column_tile * Columns * layout.other.channel_stride),
        channels_(layout.other.channels - column_tile * Columns),
        tile_(tile) {}

  /// A barrier must follow.
  __device__ static void find_chunks(const HaloLayout& layout, HaloHeader& header) {
    if (const auto cell = static_cast<int>(threadIdx.x) * kCells; cell < kMaxTileCells) {
      chunks_in(header)[threadIdx.x] =
          cell < layout.boxes.cells.count() ? static_cast<int>(offset_of(layout, layout.boxes.cells.at(cell))) : -1;
    }
  }

  __device__ void fetch(uint4* slab, HaloHeader& header, unsigned slot) {
    if (IsPacked || !layout_.reads_input) {
      packed_.fetch(slab, header, slot);
      return;
    }
    if (slab_ == 0) {
      start_ = offset_of(layout_, layout_.boxes.first_cell_of(tile_++));
    }
    const unsigned chunk = threadIdx.x % kSlabChunks;
    const int offset = chunks_in(header)[slab_ * kSlabChunks + chunk];
    slab_ = slab_ + 1 == layout_.tile_slabs() ? 0 : slab_ + 1;
#pragma unroll
    for (int round = 0; round < Columns * kSlabChunks / kWarpgroupRows; ++round) {
      if (const auto column = static_cast<int>((round * blockDim.x + threadIdx.x) / kSlabChunks); column < Columns) {
        cp_async_16(slab + column * kSlabChunks + (chunk ^ threadIdx.x / kSlabChunks % kSlabChunks),
                    input_ + start_ + offset + column * layout_.other.channel_stride,
                    offset >= 0 && column < channels_);
      }
    }
  }

 private:
  static constexpr int kCells = 8;  ///< Of a chunk.

  __device__ static int* chunks_in(HaloHeader& header) { return &header.places[0][0] + kMaxTileCells; }

  __device__ static int64_t offset_of(const HaloLayout& layout, const Place& cell) {
    const Volume& input = layout.other;
    return cell.sample * input.sample_stride +
           (cell.plane * input.strides[0] + cell.row * input.strides[1] + cell.column);
  }

  const HaloLayout& layout_;
  PackedSlabs<Columns> packed_;
  const uint16_t* input_;
  int channels_;
  int tile_;
  int slab_ = 0;
  int64_t start_ = 0;
};

/// Only `IsGeneral` can read the input in place or sum the bias's gradient. Long sums are faster without.
template <typename Mma, int Columns, bool IsGeneral>
class WeightGradient {
  using Slabs = InputSlabs<Columns, !IsGeneral>;
  using Loop = Mainloop<Mma, Columns, Slabs>;
  using T = Loop::T;
  static constexpr int kChunkElements = kVectorBytes / sizeof(T);
  static constexpr bool kIsFloat = sizeof(T) == sizeof(float);

 public:
  __device__ WeightGradient(const HaloLayout& layout, const HaloBuffers& buffers) : layout_(layout), buffers_(buffers) {
    const auto [of_run, run] = layout.runs.divide(static_cast<int>(blockIdx.x));
    const auto [of_stage, stage] = layout.stages.divide(of_run);
    const auto [of_column, column_tile] = layout.column_tiles.divide(of_stage);
    first_tap_ = run * layout.run_length.value();
    stage_ = stage;
    column_tile_ = column_tile;
    group_ = of_column % layout.groups;
    split_ = of_column / layout.groups;
  }

  __device__ void run() const {
    const Boxes& boxes = layout_.boxes;
    const int first = share_of(split_, boxes.tiles.count(), layout_.splits);
    const int end = share_of(split_ + 1, boxes.tiles.count(), layout_.splits);
    if (IsGeneral && layout_.reads_input) {
      Slabs::find_chunks(layout_, Loop::header());
      __syncthreads();
    }
    Loop loop({layout_, buffers_, group_, column_tile_, first}, (end - first) * layout_.tile_slabs());
    int* cells = &Loop::header().places[0][0];
    for (auto cell = static_cast<int>(threadIdx.x); cell < kMaxTileCells; cell += static_cast<int>(blockDim.x)) {
      cells[cell] = boxes.offset_of_cell(cell);
    }
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    const uint4* units[] = {Loop::box() + offset_of(unit_of(lane / 8 % 2)),
                            Loop::box() + offset_of(unit_of(2 + lane / 8 % 2))};
    const bool sums_bias = IsGeneral && buffers_.bias_gradient != nullptr && column_tile_ == 0;
    float row_sums[2][4] = {};
    const auto load = [&](unsigned /*slot*/, int first_step, int step, Fragments& a) {
      const int* own = cells + (first_step + step) * 2 * kChunkElements;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if constexpr (kIsFloat) {
          // k = t and t + 4 are the cells 2t and 2t + 1, which avoids bank conflicts.
          const uint4 chunk = units[0][own[2 * thread_in_group() + i]];
          a[0][2 * i] = chunk.x;
          a[0][2 * i + 1] = chunk.y;
          a[1][2 * i] = chunk.z;
          a[1][2 * i + 1] = chunk.w;
        } else {
          ldmatrix_x4<true>(a[i], units[i] + own[lane / 16 * 8 + lane % 8]);
          if (sums_bias) {
            const uint32_t ones[] = {pack2(1, 1, kDTypeOf<T>), pack2(1, 1, kDTypeOf<T>)};
            mma_m16n8k16<kDTypeOf<T>>(row_sums[i], a[i], ones);
          }
        }
      }
    };
    loop.clear();
    for (int tile = first; tile < end; ++tile) {
      __syncthreads();
      BoxLoader<BitsOf<T>>(boxes, buffers_.source, tile, group_, stage_).load(Loop::box());
      loop.add(ceil_div(boxes.cells.count(), 2 * kChunkElements), load);
    }
    if (sums_bias) {
      store_bias(row_sums);
    }
    __syncthreads();
    stage(loop.acc);
    __syncthreads();
    store();
  }

 private:
  /// That of this lane's row in the warp's rows from 8i on.
  __device__ static int unit_of(int i) {
    const auto warp = static_cast<int>(threadIdx.x / kWarpSize);
    return kIsFloat ? 8 * warp + group_id() : 4 * warp + i;
  }

  [[nodiscard]] __device__ int offset_of(int unit) const {
    const auto& [depth, height, width] = layout_.axes;
    const auto [own, chunk] = layout_.boxes.chunks.divide(unit);
    const int tap = min(first_tap_ + own, layout_.taps() - 1);
    const auto along = [](const GemmAxis& axis, int j) {
      return axis.phases[0].lead - j * axis.input_step - axis.origin;
    };
    const Place place{0, along(depth, tap / width.kernel / height.kernel),
                      along(height, tap / width.kernel % height.kernel), along(width, tap % width.kernel)};
    return layout_.boxes.offset_of(layout_.boxes.box.index_of(place)) + chunk;
  }

  /// By split, tap and channel.
  __device__ void store_bias(const float (&row_sums)[2][4]) const {
    const int channels = layout_.boxes.source.channels;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto [own, chunk] = layout_.boxes.chunks.divide(unit_of(i));
      const int channel = (stage_ * layout_.boxes.chunks.value() + chunk) * kChunkElements + group_id();
      const int tap = first_tap_ + own;
      if (thread_in_group() == 0 && own < layout_.run_length.value() && tap < layout_.taps() && channel < channels) {
        static_cast<float*>(buffers_.bias_gradient)[(int64_t{split_} * layout_.taps() + tap) * channels + channel] =
            row_sums[i / 2][i % 2 * 2];
      }
    }
  }

  [[nodiscard]] __device__ int pitch() const { return static_cast<int>(blockDim.x) + 4; }

  /// By input channel, output channel and tap, as the weight lies.
  __device__ void stage(const float (&acc)[2][Columns / 2]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto [tap, chunk] = layout_.boxes.chunks.divide(unit_of(i));
      const int channel = chunk * kChunkElements + (kIsFloat ? i : group_id());
      float* staged = reinterpret_cast<float*>(Loop::box()) + 2 * thread_in_group() * pitch() +
                      channel * layout_.run_length.value() + tap;
#pragma unroll
      for (int j = 0; j < Columns / 4; ++j) {
        if (tap < layout_.run_length.value()) {
          staged[(j / 2 * kMmaN + j % 2) * pitch()] = acc[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
        }
      }
    }
  }

  __device__ void store() const {
    const int stage_channels = layout_.boxes.chunks.value() * kChunkElements;
    const auto [own, own_tap] = layout_.run_length.divide(static_cast<int>(threadIdx.x));
    const int channel = stage_ * stage_channels + own;
    const int tap = first_tap_ + own_tap;
    if (own >= stage_channels || channel >= layout_.boxes.source.channels || tap >= layout_.taps()) {
      return;
    }
    const auto [small_group, out] = layout_.group_out.divide(channel);
    const int first = column_tile_ * Columns;
    const int end = min(min((small_group + 1) * layout_.group_in.value(), layout_.other.channels), first + Columns);
    const int64_t step = int64_t{layout_.group_out.value()} * layout_.taps();
    const int64_t start = split_ * layout_.result_elements + int64_t{group_} * layout_.other.channels * step +
                          int64_t{out} * layout_.taps() + tap;
    const float* staged = reinterpret_cast<const float*>(Loop::box()) + threadIdx.x;
#pragma unroll 4
    for (int in = max(small_group * layout_.group_in.value(), first); in < end; ++in) {
      store_from_float(buffers_.result, start + in * step, layout_.stored_dtype, staged[(in - first) * pitch()]);
    }
  }

  const HaloLayout& layout_;
  const HaloBuffers& buffers_;
  int first_tap_;
  int stage_;
  int column_tile_;
  int group_;
  int split_;
};

}  // namespace assay::kernels::conv_transpose3d
