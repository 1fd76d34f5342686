// The halo kernel for the output and for the input's gradient.
//
// A block owns one tile, up to 128 channels of the result, and a run of phases. Registers hold one phase's
// accumulators. If one stage holds all channels, the box stays in shared memory for all phases. A finished phase goes
// to shared memory too, where it waits for its neighbours along width. Two or more blocks share a multiprocessor, so
// that one multiplies while another loads or stores.
#pragma once

#include "assay/kernels/conv_transpose3d/halo_mainloop.cuh"

namespace assay::kernels::conv_transpose3d {

/// Copies finished phases from shared memory to the result.
class Flush {
 public:
  __device__ Flush(const HaloLayout& layout, HaloHeader& header) : layout_(layout), header_(header) {}

  /// Before the barrier. `phase` is the first that is staged.
  __device__ void find_places(int tile, int phase) const {
    const Volume& result = layout_.other;
    const auto& [depth, height, width] = layout_.axes;
    const Place first = layout_.boxes.first_cell_of(tile);
    const Place cell = layout_.boxes.cells.at(static_cast<int>(threadIdx.x));
    const int plane = (first.plane + cell.plane) * depth.stride + layout_.phase_places[phase][0];
    const int row = (first.row + cell.row) * height.stride + layout_.phase_places[phase][1];
    const int column = (first.column + cell.column) * width.stride + layout_.phase_places[phase][2];
    const bool exists = cell.sample < layout_.boxes.cells.samples && first.sample + cell.sample < result.batch &&
                        plane < result.sizes[0] && row < result.sizes[1] && column < result.sizes[2];
    header_.places[threadIdx.x][0] = exists ? cell.sample * static_cast<int>(result.sample_stride) +
                                                  plane * result.strides[0] + row * result.strides[1] +
                                                  column * result.strides[2]
                                            : 0;
    header_.places[threadIdx.x][1] = exists ? result.sizes[2] - column : 0;
  }

  /// `target` is at the tile's first sample and channel.
  __device__ void copy(const char* staged, char* target, int channels) const {
    switch (layout_.staging.vector * bytes_of(layout_.stored_dtype)) {
      case sizeof(uint4):
        return copy_by<uint4>(staged, target, channels);
      case sizeof(uint2):
        return copy_by<uint2>(staged, target, channels);
      case sizeof(uint32_t):
        return copy_by<uint32_t>(staged, target, channels);
      default:
        return copy_by<uint16_t>(staged, target, channels);
    }
  }

 private:
  /// A thread keeps to one vector of the contiguous axis, and takes a slice of the other.
  template <typename Vector>
  __device__ void copy_by(const char* staged, char* target, int channels) const {
    const Staging& staging = layout_.staging;
    const int size = bytes_of(layout_.stored_dtype);
    const auto threads = static_cast<int>(blockDim.x);
    const int slices = max(staging.vectors.divide(threads).quotient, 1);
    const auto move = [](char* to, const char* from) {
      *reinterpret_cast<Vector*>(to) = *reinterpret_cast<const Vector*>(from);
    };
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x); i < slices * staging.vectors.value(); i += threads) {
      const auto [slice, vector] = staging.vectors.divide(i);
      const int first = vector * staging.vector;
      if (staging.channel_pitch == 1) {
#pragma unroll 4
        for (int cell = slice; cell < (first < channels ? layout_.boxes.cells.count() : 0); cell += slices) {
          if (header_.places[cell][1] > 0) {
            move(target + int64_t{header_.places[cell][0] + first} * size,
                 staged + (cell * staging.place_pitch + first) * size);
          }
        }
      } else if (const auto [cell, phase] = staging.phases.divide(first); phase < header_.places[cell][1]) {
        const int64_t step = layout_.other.channel_stride * size;
        char* to = target + int64_t{header_.places[cell][0] + phase} * size + slice * step;
#pragma unroll 4
        for (int channel = slice; channel < channels; channel += slices, to += slices * step) {
          move(to, staged + (channel * staging.channel_pitch + first) * size);
        }
      }
    }
  }

  const HaloLayout& layout_;
  HaloHeader& header_;
};

template <typename Mma, int Columns>
class Convolve {
  using Loop = Mainloop<Mma, Columns>;
  using T = Loop::T;

 public:
  __device__ Convolve(const HaloLayout& layout, const HaloBuffers& buffers) : layout_(layout), buffers_(buffers) {
    const auto [of_column, column_tile] = layout.column_tiles.divide(static_cast<int>(blockIdx.x));
    const auto [of_run, run] = layout.runs.divide(of_column);
    const auto [of_split, split] = layout.splits.divide(of_run);
    tile_ = of_split / layout.groups;
    group_ = of_split % layout.groups;
    column_tile_ = column_tile;
    split_ = split;
    first_phase_ = run * layout.run_length.value();
  }

  __device__ void run() const {
    const int stages = layout_.stages.value();
    const int first_stage = share_of(split_, stages, layout_.splits);
    const int end_stage = share_of(split_ + 1, stages, layout_.splits);
    const int end_phase = min(first_phase_ + layout_.run_length.value(), layout_.phases);
    // A split has one phase, so the block's slabs lie one after the other.
    const auto slab_of = [&](int phase, int stage) {
      return layout_.first_slabs[phase] * (stages - stage) + layout_.first_slabs[phase + 1] * stage;
    };
    const int first_slab = slab_of(first_phase_, first_stage);
    Loop loop(
        {layout_, buffers_, (group_ * layout_.column_tiles.value() + column_tile_) * layout_.set_slabs() + first_slab},
        slab_of(end_phase - 1, end_stage) - first_slab);
    if (threadIdx.x < 4) {
      Loop::header().zeros[threadIdx.x] = 0;
    }
    const int row = static_cast<int>(threadIdx.x / kWarpSize * kWarpSize + threadIdx.x % 16);
    const int cells[] = {layout_.boxes.offset_of_cell(row), layout_.boxes.offset_of_cell(row + 16)};
    const auto load = [&](unsigned slot, int /*first*/, int step, Fragments& a) {
      const int offset = Loop::header().offsets[slot][2 * step + threadIdx.x % kWarpSize / 16];
#pragma unroll
      for (int m = 0; m < 2; ++m) {
        ldmatrix_x4(a[m], offset < 0 ? reinterpret_cast<const uint4*>(Loop::header().zeros)
                                     : Loop::box() + (cells[m] + offset));
      }
    };
    int loaded = -1;
    for (int phase = first_phase_; phase < end_phase; ++phase) {
      const int steps = (layout_.phase_taps[phase] * layout_.boxes.chunks.value() + 1) / 2;
      loop.clear();
      for (int stage = first_stage; stage < (steps > 0 ? end_stage : 0); ++stage) {
        if (stage != loaded) {
          __syncthreads();
          BoxLoader<BitsOf<T>>(layout_.boxes, buffers_.source, tile_, group_, stage).load(Loop::box());
          loaded = stage;
        }
        loop.add(steps, load);
      }
      finish(phase, loop.acc);
      loaded = layout_.staging.start == 0 ? -1 : loaded;
    }
  }

 private:
  [[nodiscard]] __device__ int first_channel() const { return column_tile_ * Columns; }

  __device__ void finish(int phase, float (&acc)[2][Columns / 2]) const {
    const Staging& staging = layout_.staging;
    const Volume& result = layout_.other;
    char* staged = reinterpret_cast<char*>(Loop::box()) + staging.start;
    const int own = staging.phases.divide(phase).remainder;
    if (own == 0) {
      __syncthreads();
    }
    if (sizeof(T) == sizeof(float) || layout_.stored_dtype == DType::kFloat32) {
      stage(reinterpret_cast<float*>(staged) + own, acc);
    } else {
      stage(reinterpret_cast<T*>(staged) + own, acc);
    }
    if (own + 1 == staging.phases.value()) {
      const Flush flush(layout_, Loop::header());
      flush.find_places(tile_, phase - own);
      __syncthreads();
      const int64_t start = split_ * layout_.result_elements +
                            layout_.boxes.first_cell_of(tile_).sample * result.sample_stride +
                            group_ * result.group_stride + first_channel() * result.channel_stride;
      flush.copy(staged, static_cast<char*>(buffers_.result) + start * bytes_of(layout_.stored_dtype),
                 min(result.channels - first_channel(), Columns));
    }
  }

  template <typename Stored>
  __device__ void stage(Stored* staged, float (&acc)[2][Columns / 2]) const {
    const Staging& staging = layout_.staging;
    const int row = static_cast<int>(threadIdx.x / kWarpSize * kWarpSize) + group_id();
    const int column = 2 * thread_in_group();
    const int row_pitch = staging.place_pitch * staging.phases.value();
    const int with_bias = split_ == 0 ? layout_.other.channels - first_channel() - column : 0;
    const T* biases =
        static_cast<const T*>(buffers_.bias) + (group_ * layout_.other.channels + first_channel() + column);
    staged += row * row_pitch + column * staging.channel_pitch;
    if (buffers_.bias != nullptr) {
#pragma unroll
      for (int j = 0; j < Columns / 4; ++j) {
        const int channel = j / 2 * kMmaN + j % 2;
        const auto bias = static_cast<float>(channel < with_bias ? __ldg(biases + channel) : T{});
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          acc[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2] += bias;
        }
      }
    }
    using Pair = std::conditional_t<sizeof(Stored) == 2, uint32_t, float2>;
    const auto for_each_pair = [&](const auto& put) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (row + 8 * i < layout_.boxes.cells.count()) {
#pragma unroll
          for (int j = 0; j < Columns / kMmaN; ++j) {
            const float* values = acc[i / 2] + 4 * j + i % 2 * 2;
            Pair pair;
            if constexpr (sizeof(Stored) == 2) {
              pair = pack2(values[0], values[1], kDTypeOf<Stored>);
            } else {
              pair = {values[0], values[1]};
            }
            put(staged + 8 * i * row_pitch, kMmaN * j, pair);
          }
        }
      }
    };
    if (const int pitch = staging.channel_pitch; pitch == 1) {
      for_each_pair([](Stored* start, int channel, Pair pair) { *reinterpret_cast<Pair*>(start + channel) = pair; });
    } else {
      for_each_pair([pitch](Stored* start, int channel, Pair pair) {
        start[channel * pitch] = reinterpret_cast<const Stored*>(&pair)[0];
        start[(channel + 1) * pitch] = reinterpret_cast<const Stored*>(&pair)[1];
      });
    }
  }

  const HaloLayout& layout_;
  const HaloBuffers& buffers_;
  int tile_;
  int group_;
  int column_tile_;
  int split_;
  int first_phase_;
};

}  // namespace assay::kernels::conv_transpose3d
