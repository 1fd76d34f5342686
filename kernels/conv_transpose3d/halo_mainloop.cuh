// The halo paths' mainloop. Each warp owns two M tiles of 16 rows, whose A it loads from the box to registers. B
// streams through a ring of slabs, which cp.async fills. The products are mma.sync or wgmma.
#pragma once

#include "assay/kernels/common/shared_memory.cuh"
#include "assay/kernels/common/sm90/tile_wgmma.cuh"
#include "assay/kernels/common/sm90/wgmma_registers.cuh"
#include "assay/kernels/conv_transpose3d/halo_box.cuh"

namespace assay::kernels::conv_transpose3d {

/// A *step* is the K of one MMA: two chunks.
inline constexpr int kSlabSteps = kSlabChunks / 2;

/// A lane's A for one step, in both M tiles.
using Fragments = uint32_t[2][4];

template <typename T, int Parts>
struct SlabMma : TileMma<T, Parts> {
  /// Adds up to `steps` steps of the slab. `load(step, fragments)` gives their A.
  template <int Count, typename Slab, typename Load>
  __device__ static void add(float (&acc)[2][Count], const Slab& slab, int steps, const Load& load) {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
#pragma unroll(Parts == 1 ? kSlabSteps : 1)
    for (int step = 0; step < kSlabSteps; ++step) {
      if (step < steps) {
        Fragments a;
        load(step, a);
#pragma unroll
        for (int j = 0; j < Count / 8; ++j) {
          uint32_t b[4];
          ldmatrix_x4(b, slab.chunk(16 * j, lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            TileMma<T, Parts>::mma(acc[i % 2] + 8 * j + i / 2 * 4, a[i % 2], b + i / 2 * 2);
          }
        }
      }
    }
  }
};

template <typename T>
struct SlabWgmma : TileWgmma<T> {
#ifdef ASSAY_HOPPER
  template <int Count, typename Slab, typename Load>
  __device__ static void add(float (&acc)[2][Count], const Slab& slab, int steps, const Load& load) {
    if (steps >= kSlabSteps) {
      add_steps<kSlabSteps>(acc, slab, 0, load);
      return;
    }
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      add_steps<1>(acc, slab, step, load);
    }
  }

 private:
  template <int Steps, int Count, typename Slab, typename Load>
  __device__ static void add_steps(float (&acc)[2][Count], const Slab& slab, int first, const Load& load) {
    Fragments a[Steps];
#pragma unroll
    for (int step = 0; step < Steps; ++step) {
      load(first + step, a[step]);
      if constexpr (std::is_same_v<T, float>) {
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          a[step][i / 4][i % 4] = __float_as_uint(round_to_tf32(__uint_as_float(a[step][i / 4][i % 4])));
        }
      }
    }
    const uint64_t b = tile_descriptor(slab, 0, 0) + 2 * first;
    warpgroup_fence_operand(acc[0]);
    warpgroup_fence_operand(acc[1]);
    warpgroup_arrive();
    // An instruction takes up to 64 columns.
    constexpr int kPart = std::min(Count, 32);
#pragma unroll
    for (int i = 0; i < 2 * Steps; ++i) {
#pragma unroll
      for (int first_acc = 0; first_acc < Count; first_acc += kPart) {
        wgmma_rs_k_major<kDTypeOf<T>>(reinterpret_cast<float (&)[kPart]>(acc[i % 2][first_acc]), a[i / 2][i % 2],
                                      b + (2 * first_acc * kSlabChunks + i / 2 * 2));
      }
    }
    warpgroup_commit_batch();
    TileWgmma<T>::wait(acc[0], acc[1]);
  }
#endif
};

/// Copies one packed slab after another.
template <int Columns>
class PackedSlabs {
 public:
  /// From number `first` of all on.
  __device__ PackedSlabs(const HaloLayout& layout, const HaloBuffers& buffers, int64_t first)
      : size_(layout.slab_size()), next_(static_cast<const uint4*>(buffers.factor) + first * size_) {}

  __device__ void fetch(uint4* slab, HaloHeader& header, unsigned slot) {
    constexpr unsigned kChunks = Columns * kSlabChunks;
#pragma unroll
    for (unsigned first = 0; first < kChunks; first += kWarpgroupRows) {
      if (const unsigned i = first / kWarpgroupRows * blockDim.x + threadIdx.x; i < kChunks) {
        cp_async_16(slab + i, next_ + i);
      }
    }
    if (static_cast<int>(kChunks + threadIdx.x) - size_ < 0) {
      cp_async_16(&header.offsets[slot][4 * threadIdx.x], next_ + kChunks + threadIdx.x);
    }
    next_ += size_;
  }

 private:
  int size_;
  const uint4* next_;
};

template <typename Mma, int Columns, typename Slabs = PackedSlabs<Columns>>
class Mainloop {
 public:
  using T = Mma::Element;
  using Slab = Tile<T, Columns, kSlabChunks * kVectorBytes / sizeof(T)>;

  /// It will take `count` slabs.
  __device__ Mainloop(const Slabs& slabs, int count) : slabs_(slabs), left_(count) {
#pragma unroll 1
    for (int i = 0; i < kRingSlabs - 1; ++i) {
      prefetch();
    }
  }

  __device__ static HaloHeader& header() { return *reinterpret_cast<HaloHeader*>(dynamic_shared<Slab>() + kRingSlabs); }
  __device__ static uint4* box() { return reinterpret_cast<uint4*>(&header() + 1); }

  __device__ void clear() {
#pragma unroll
    for (int i = 0; i < Columns; ++i) {
      acc[i % 2][i / 2] = 0;
    }
  }

  /// Takes the slabs of so many steps. `load(slot, first, step, fragments)` gives A, for the slab that lies in this
  /// slot of the ring and starts with step `first`. It begins with a barrier.
  template <typename Load>
  __device__ void add(int steps, const Load& load) {
#pragma unroll 1
    for (int first = 0; first < steps; first += kSlabSteps) {
      cp_async_wait_group<kRingSlabs - 2>();
      Mma::publish();
      __syncthreads();
      prefetch();
      Mma::add(acc, dynamic_shared<Slab>()[slot_], steps - first,
               [&](int step, Fragments& a) { load(slot_, first, step, a); });
    }
  }

  /// In warp w, lane 4g + t holds acc[m][4j + 2i + c] at row 32w + 16m + 8i + g and column 8j + 2t + c.
  float acc[2][Columns / 2];

 private:
  /// Afterwards, `slot_` is that of the oldest slab.
  __device__ void prefetch() {
    if (left_ > 0) {
      slabs_.fetch(reinterpret_cast<uint4*>(dynamic_shared<Slab>() + slot_), header(), slot_);
    }
    cp_async_commit_group();
    --left_;
    slot_ = (slot_ + 1) % kRingSlabs;
  }

  Slabs slabs_;
  int left_;
  unsigned slot_ = 0;
};

}  // namespace assay::kernels::conv_transpose3d
