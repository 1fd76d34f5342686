#pragma once

#include "assay/kernels/common/ptx.cuh"
#include "assay/kernels/common/sm80/cp_async.cuh"

namespace assay::kernels {

using MatrixPart = MatrixView;

__device__ inline float4 load_four(const float* source, int count, bool aligned) {
  return load128(source, count, aligned);
}

__device__ inline void store_four(float* target, float4 values, int count, bool aligned) {
  store128(target, values, count, aligned);
}

__device__ inline float add_products(float sum, float4 a, float4 b) { return fma_dot4(sum, a, b); }

template <int Floats>
__device__ void start_copy(float* target, const float* source, bool wanted = true) {
  cp_async<Floats>(target, source, wanted);
}

__device__ inline void commit_copies() { cp_async_commit_group(); }

template <int Pending>
__device__ void wait_for_copies() {
  cp_async_wait_group<Pending>();
}

template <int Rows, int Columns, int Pitch, int Threads, int Floats, int Swizzle = 0>
__device__ void start_tile_copy(float* target, const MatrixPart& source) {
  cp_async_tile<Rows, Columns, Pitch, Threads, Floats, Swizzle>(target, source);
}

}  // namespace assay::kernels
