// Moving floats between global memory and shared memory or registers, at the edges of a tensor too.
#pragma once

#include "assay/kernels/common/host_device.hpp"
#include "assay/kernels/common/ptx.cuh"

namespace assay::kernels {

/// Whether all rows start at a multiple of 16 bytes.
ASSAY_HOST_DEVICE inline bool is_vector_aligned(const float* start, int64_t pitch = 0) {
  return reinterpret_cast<uintptr_t>(start) % sizeof(float4) == 0 && pitch % 4 == 0;
}

/// The first `count` of four floats, and then zeros. If `aligned`, they are one vector, and there are all or none.
__device__ inline float4 load_four(const float* source, int count, bool aligned) {
  if (aligned) {
    return count > 0 ? *reinterpret_cast<const float4*>(source) : float4{};
  }
  return {count > 0 ? source[0] : 0, count > 1 ? source[1] : 0, count > 2 ? source[2] : 0, count > 3 ? source[3] : 0};
}

__device__ inline void store_four(float* target, float4 values, int count, bool aligned) {
  if (!aligned) {
    const float each[] = {values.x, values.y, values.z, values.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) {
        target[i] = each[i];
      }
    }
  } else if (count > 0) {
    *reinterpret_cast<float4*>(target) = values;
  }
}

__device__ inline float add_products(float sum, float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

/// Starts a copy of `Floats`, 1 or 4, to shared memory. Unless it is `wanted`, nothing is read and zeros are written.
template <int Floats>
__device__ void start_copy(float* target, const float* source, bool wanted = true) {
  if constexpr (Floats == 4) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)), "l"(source),
                 "r"(wanted ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(target)), "l"(source),
                 "r"(wanted ? 4 : 0)
                 : "memory");
  }
}

/// Closes a group of the copies that this thread has started.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all of this thread's groups but the latest `Pending`.
template <int Pending>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// The part of a row-major matrix from some element to its end.
struct MatrixPart {
  const float* start;
  int64_t pitch;
  int rows;
  int columns;
};

/// `Threads` threads start copying a tile to shared memory with rows `Pitch` apart, and zeros past the matrix's end.
/// In odd rows, column c goes to c ^ `Swizzle`.
template <int Rows, int Columns, int Pitch, int Threads, int Floats, int Swizzle = 0>
__device__ void start_tile_copy(float* target, const MatrixPart& source) {
  constexpr int kRowThreads = Columns / Floats;
  constexpr int kRowStep = Threads / kRowThreads;
  static_assert(Threads % kRowThreads == 0 && kRowStep % 2 == 0);
  const int first_row = static_cast<int>(threadIdx.x) % Threads / kRowThreads;
  const int column = static_cast<int>(threadIdx.x) % kRowThreads * Floats;
  const int rows = column < source.columns ? source.rows - first_row : 0;
  const float* from = source.start + first_row * source.pitch + column;
#pragma unroll(Floats == 4 ? Rows : 1)
  for (int row = 0; row < Rows; row += kRowStep) {
    if (Rows % kRowStep == 0 || first_row + row < Rows) {
      start_copy<Floats>(target + (first_row + row) * Pitch + (column ^ first_row % 2 * Swizzle),
                         from + row * source.pitch, row < rows);
    }
  }
}

}  // namespace assay::kernels
