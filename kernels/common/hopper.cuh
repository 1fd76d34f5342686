// Hopper's warpgroup matrix instructions, barriers, clusters and bulk copies. Device code needs ASSAY_HOPPER.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "assay/kernels/common/ptx.cuh"

// The host pass sees the code too, so that it is checked there.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
#define ASSAY_HOPPER
#endif

namespace assay::kernels {

inline constexpr int kWarpgroupThreads = 128;

#ifdef ASSAY_HOPPER

/// Gives this warpgroup `Count` registers a thread, out of those that the block was launched with.
template <int Count>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

/// Waits until the barrier has completed the phase of this parity.
__device__ inline void wait_for_phase(uint64_t* barrier, uint32_t parity) {
  while (!cuda::ptx::mbarrier_try_wait_parity(barrier, parity)) {
  }
}

/// Starts a copy from global to shared memory, which the barrier's current phase then also waits for. This thread must
/// not have arrived there yet. Addresses and size are multiples of 16.
__device__ inline void start_bulk_copy(void* target, const void* source, uint32_t bytes, uint64_t* barrier) {
  asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
  cuda::ptx::cp_async_bulk(cuda::ptx::space_cluster, cuda::ptx::space_global, target, source, bytes, barrier);
}

/// Arrives at the barrier, whose phase then also waits for so many bytes. They may have come already.
__device__ inline void arrive_expecting(uint64_t* barrier, uint32_t bytes) {
  asm volatile("mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(bytes)
               : "memory");
}

/// Stores four words in a block of this cluster, and counts them toward a barrier there. Both pointers are to this
/// block's own shared memory, and stand for the same places in the other's.
__device__ inline void send_to_block(int rank, void* target, uint4 values, uint64_t* barrier) {
  asm volatile(
      "{\n.reg .b32 there, barrier;\nmapa.shared::cluster.u32 there, %0, %2;\nmapa.shared::cluster.u32 barrier, %1, "
      "%2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [there], {%3, %4, %5, %6}, [barrier];\n}" ::
          "r"(shared_address(target)),
      "r"(shared_address(barrier)), "r"(rank), "r"(values.x), "r"(values.y), "r"(values.z), "r"(values.w)
      : "memory");
}

/// A barrier for all threads of the cluster, which orders their accesses to memory.
__device__ inline void sync_cluster() {
  cuda::ptx::barrier_cluster_arrive();
  cuda::ptx::barrier_cluster_wait();
}

/// A K-major operand in shared memory without swizzle: 16 bytes a row for the first four of eight terms, and the same
/// again `half_rows` rows later for the other four. Rows are consecutive, so an operand may start at any of them.
struct MatrixDescriptor {
  uint32_t low;

  __device__ static MatrixDescriptor at(const void* start, int half_rows) {
    return {shared_address(start) / 16 | static_cast<uint32_t>(half_rows) << 16U};
  }
  __device__ MatrixDescriptor operator+(int rows) const { return {low + rows}; }
  /// The high word is the distance between groups of eight rows.
  [[nodiscard]] __device__ uint64_t bits() const { return uint64_t{8} << 32U | low; }
};

/// Orders the warpgroup's use of accumulators by other instructions with its matrix products.
template <int Count>
__device__ void pin_accumulators(float (&accumulators)[Count]) {
#pragma unroll
  for (float& value : accumulators) {
    asm volatile("" : "+f"(value)::"memory");
  }
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// Closes a group of the products that this warpgroup has started.
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all groups but the latest `Pending`.
template <int Pending>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// clang-format off
#define ASSAY_FIRST_40 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
  "%32, %33, %34, %35, %36, %37, %38, %39"
#define ASSAY_NEXT_40 \
  "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, " \
  "%56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, " \
  "%72, %73, %74, %75, %76, %77, %78, %79"
#define ASSAY_LAST_20 \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
  "%96, %97, %98, %99"
#define ASSAY_8(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3]), \
                   "+f"(d[(i) + 4]), "+f"(d[(i) + 5]), "+f"(d[(i) + 6]), "+f"(d[(i) + 7])
#define ASSAY_40(i) ASSAY_8(i), ASSAY_8((i) + 8), ASSAY_8((i) + 16), ASSAY_8((i) + 24), ASSAY_8((i) + 32)
#define ASSAY_WGMMA(columns, registers, descriptors, flag, ...)                                       \
  asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, " flag ", 0;\n"                                       \
               "wgmma.mma_async.sync.aligned.m64n" columns "k8.f32.tf32.tf32 {" registers "}, " descriptors \
               ", p, 1, 1;\n}"                                                                         \
               : __VA_ARGS__ : "l"(a.bits()), "l"(b.bits()), "r"(static_cast<int>(accumulate)))

/// Starts d = a bᵀ (+ d) over eight TF32 terms, for 64 rows of `a` and 2 * Count rows of `b`. In warp w, lane l holds
/// d[4j + 2i + k] at row 16w + l/4 + 8i and column 8j + 2(l%4) + k. The sums are rounded toward zero.
template <int Count>
__device__ void multiply_tf32(float (&d)[Count], MatrixDescriptor a, MatrixDescriptor b, bool accumulate) {
  static_assert(Count == 40 || Count == 80 || Count == 100);
  if constexpr (Count == 40) {
    ASSAY_WGMMA("80", ASSAY_FIRST_40, "%40, %41", "%42", ASSAY_40(0));
  } else if constexpr (Count == 80) {
    ASSAY_WGMMA("160", ASSAY_FIRST_40 ", " ASSAY_NEXT_40, "%80, %81", "%82", ASSAY_40(0), ASSAY_40(40));
  } else {
    ASSAY_WGMMA("200", ASSAY_FIRST_40 ", " ASSAY_NEXT_40 ", " ASSAY_LAST_20, "%100, %101", "%102",
                ASSAY_40(0), ASSAY_40(40), ASSAY_8(80), ASSAY_8(88), "+f"(d[96]), "+f"(d[97]), "+f"(d[98]), "+f"(d[99]));
  }
}
// clang-format on

#undef ASSAY_WGMMA
#undef ASSAY_40
#undef ASSAY_8
#undef ASSAY_LAST_20
#undef ASSAY_NEXT_40
#undef ASSAY_FIRST_40

#endif  // ASSAY_HOPPER

}  // namespace assay::kernels
