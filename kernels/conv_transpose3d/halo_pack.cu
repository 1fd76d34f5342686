// The kernels that run before a halo kernel: they pack its B into slabs, and copy its source.
#include "assay/kernels/common/dtype.cuh"
#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/shared_memory.cuh"
#include "assay/kernels/conv_transpose3d/halo_box.cuh"
#include "assay/kernels/conv_transpose3d/packing.cuh"

namespace assay::kernels::conv_transpose3d {
namespace {

constexpr int kThreads = 256;

/// Neighbouring threads take neighbouring taps, so that they read whole cache lines. After the taps come the places
/// that pad each phase's last slab.
template <typename Element>
__global__ void __launch_bounds__(kThreads)
    pack_weights_kernel(const __grid_constant__ HaloLayout layout, const Element* weight, uint4* slabs, Divisor slots,
                        int count) {
  constexpr int kChunkElements = kVectorBytes / sizeof(Element);
  pdl_launch_dependents();
  const auto index = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  if (index == 0) {
    pdl_wait();  // So this kernel ends only after the copy of the source, beside which it runs.
  }
  if (index >= count) {
    return;
  }
  const int chunks = layout.boxes.chunks.value();
  const int taps = layout.taps();
  const auto [of_slot, slot] = slots.divide(index);
  const int column = of_slot % layout.columns;
  const auto [set, stage] = layout.stages.divide(of_slot / layout.columns);
  const auto put = [&, first = set * layout.set_slabs(), own = stage](int phase, int k, uint4 values, int offset) {
    const int before = layout.first_slabs[phase] * (layout.stages.value() - own) + layout.first_slabs[phase + 1] * own;
    uint4* slab = slabs + (first + before + k / kSlabChunks) * layout.slab_size();
    slab[swizzled(column, k % kSlabChunks)] = values;
    if (column == 0) {
      reinterpret_cast<int*>(slab + layout.columns * kSlabChunks)[k % kSlabChunks] = offset;
    }
  };
  if (const int phase = slot - chunks * taps; phase >= 0) {
    for (int k = layout.phase_taps[phase] * chunks; k % kSlabChunks != 0; ++k) {
      put(phase, k, {}, -1);
    }
    return;
  }
  const auto& [depth, height, width] = layout.axes;
  const int tap = slot % taps;
  const int chunk = slot / taps;
  const Tap d(depth, tap / width.kernel / height.kernel);
  const Tap h(height, tap / width.kernel % height.kernel);
  const Tap w(width, tap % width.kernel);
  const auto [group, column_tile] = layout.column_tiles.divide(set);
  const int n = column_tile * layout.columns + column;
  const int first_k = (stage * chunks + chunk) * kChunkElements;
  const int size_n = layout.other.channels;
  const int size_k = layout.repacked ? layout.repacked->channels : layout.boxes.source.channels;
  const bool is_output = layout.result == Result::kOutput;
  const int64_t step = int64_t{is_output ? size_n : 1} * taps;
  const Element* from =
      weight + (int64_t{group} * size_k * size_n + int64_t{n} * (is_output ? 1 : size_k)) * taps + tap;
  const uint4 values = gather<Element>(layout.parts == 1, [&](int k) {
    return n < size_n && first_k + k < size_k ? from[(first_k + k) * step] : Element{};
  });
  const int rank = (d.rank * height.phases[h.phase].taps + h.rank) * width.phases[w.phase].taps + w.rank;
  put((d.phase * height.stride + h.phase) * width.stride + w.phase, rank * chunks + chunk, values,
      layout.boxes.offset_of(layout.boxes.box.index_of({0, d.shift, h.shift, w.shift})) + chunk);
}

/// A block loads a tile's channels as a box without a halo, and stores them transposed.
template <typename Element>
__global__ void __launch_bounds__(kThreads)
    pack_input_kernel(const __grid_constant__ HaloLayout layout, const __grid_constant__ Boxes boxes, const void* input,
                      uint4* slabs) {
  constexpr int kChunkElements = kVectorBytes / sizeof(Element);
  pdl_launch_dependents();
  const int sets = layout.groups * layout.column_tiles.value();
  const int set = static_cast<int>(blockIdx.x) % sets;
  const int tile = static_cast<int>(blockIdx.x) / sets;
  const auto [group, column_tile] = layout.column_tiles.divide(set);
  BoxLoader<Element>(boxes, input, tile, group, column_tile).load(dynamic_shared<uint4>());
  __syncthreads();
  slabs += (set * layout.set_slabs() + int64_t{tile} * layout.tile_slabs()) * layout.slab_size();
  for (int slab = 0; slab < layout.tile_slabs(); ++slab) {
    for (auto i = static_cast<int>(threadIdx.x); i < layout.slab_size(); i += kThreads) {
      const int column = i / 64 * 8 + i / 4 % 8;
      const int chunk = i / 32 % 2 * 4 + i % 4;
      slabs[slab * layout.slab_size() + swizzled(column, chunk)] = gather<Element>(layout.parts == 1, [&](int k) {
        const int own = sizeof(Element) == 2 ? chunk * kChunkElements + k : chunk / 2 * 8 + 2 * k + chunk % 2;
        const int cell = slab * kSlabChunks * kChunkElements + own;
        return cell < boxes.cells.count() ? dynamic_shared<Element>()[cell * boxes.pitch * kChunkElements + column]
                                          : Element{};
      });
    }
  }
}

/// A warp takes four chunks of eight places.
template <typename Element>
__global__ void __launch_bounds__(kThreads)
    repack_kernel(Volume from, Extent places, Divisor chunks, int all_chunks, const Element* source, uint4* copy) {
  constexpr int kChunkElements = kVectorBytes / sizeof(Element);
  constexpr int kLanes = 4;
  pdl_launch_dependents();
  const int runs = ceil_div(all_chunks, kLanes);
  const auto index = static_cast<int>(blockIdx.x / runs * (kThreads / kLanes) + threadIdx.x / kLanes);
  const auto any_chunk = static_cast<int>(blockIdx.x % runs * kLanes + threadIdx.x % kLanes);
  if (index >= places.count() || any_chunk >= all_chunks) {
    return;
  }
  const Place place = places.at(index);
  const auto [group, chunk] = chunks.divide(any_chunk);
  const int first = chunk * kChunkElements;
  source += place.sample * from.sample_stride + group * from.group_stride +
            (place.plane * from.strides[0] + place.row * from.strides[1] + place.column * from.strides[2]);
  copy[int64_t{index} * all_chunks + any_chunk] = gather<Element>(
      false, [&](int k) { return first + k < from.channels ? source[(first + k) * from.channel_stride] : Element{}; });
}

}  // namespace

void pack_halo_weights(const HaloLayout& layout, const void* weight, void* slabs, const Target& target,
                       cudaStream_t stream) {
  const int slots = layout.boxes.chunks.value() * layout.taps() + layout.phases;
  const int count = layout.groups * layout.column_tiles.value() * layout.stages.value() * layout.columns * slots;
  by_size(layout.dtype, [&]<typename Element>(Element /*bits*/) {
    launch_kernel(pack_weights_kernel<Element>,
                  {.grid = dim3(ceil_div(count, kThreads)), .threads = kThreads, .pdl = layout.repacked.has_value()},
                  target, stream, layout, static_cast<const Element*>(weight), static_cast<uint4*>(slabs),
                  Divisor(slots), count);
  });
}

void pack_halo_input(const HaloLayout& layout, const void* input, void* slabs, const Target& target,
                     cudaStream_t stream) {
  const int chunks = layout.columns / layout.chunk_elements();
  const Boxes& tiling = layout.boxes;
  Boxes boxes{layout.other, tiling.cells, tiling.tiles, tiling.cells, {1, 1, 1}, {}, Divisor(chunks), chunks + 1};
  boxes.access = access_for(boxes, layout.dtype, input);
  const LaunchConfig config{.grid = dim3(boxes.tiles.count() * layout.groups * layout.column_tiles.value()),
                            .threads = kThreads,
                            .shared_bytes = boxes.bytes()};
  by_size(layout.dtype, [&]<typename Element>(Element /*bits*/) {
    launch_kernel(pack_input_kernel<Element>, config, target, stream, layout, boxes, input, static_cast<uint4*>(slabs));
  });
}

void copy_channels_last(const Volume& from, int groups, DType dtype, const void* source, void* copy,
                        const Target& target, cudaStream_t stream) {
  const Extent places{from.batch, Divisor(from.sizes[0]), Divisor(from.sizes[1]), Divisor(from.sizes[2])};
  const int chunks = ceil_div(from.channels * bytes_of(dtype), kVectorBytes);
  const int all_chunks = groups * chunks;
  const LaunchConfig config{.grid = dim3(ceil_div(places.count(), kThreads / 4) * ceil_div(all_chunks, 4)),
                            .threads = kThreads};
  by_size(dtype, [&]<typename Element>(Element /*bits*/) {
    launch_kernel(repack_kernel<Element>, config, target, stream, from, places, Divisor(chunks), all_chunks,
                  static_cast<const Element*>(source), static_cast<uint4*>(copy));
  });
}

}  // namespace assay::kernels::conv_transpose3d
