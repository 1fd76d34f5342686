#pragma once

#include "assay/kernels/common/lanes.cuh"
#include "assay/kernels/common/ptx.cuh"
#include "assay/kernels/common/sm80/mma_tf32.cuh"

namespace assay::kernels {

inline constexpr int kMmaRows = kMmaM;
inline constexpr int kMmaColumns = kMmaN;

template <int Parts>
using LeftFragment = FragmentA<Parts>;
template <int Parts>
using RightFragment = FragmentB<Parts>;
using TwoRows = RowPair;

__device__ inline int lane_group() { return group_id(); }
__device__ inline int lane_member() { return thread_in_group(); }
__device__ inline TwoRows trade_rows(float4 first, float4 second) { return transpose_row_pair(first, second); }

template <int Parts>
__device__ void split_left(float4 upper, float4 lower, LeftFragment<Parts>* two) {
  make_fragments_a<Parts>(upper, lower, two);
}

template <int Parts>
__device__ void split_right(float4 values, RightFragment<Parts>* two) {
  make_fragments_b<Parts>(values, two);
}

__device__ inline void mma_tf32(float (&sums)[4], const float (&left)[4], const float (&right)[2]) {
  mma_m16n8k8_tf32(sums, left, right);
}

template <int Parts>
__device__ void multiply_add(float (&sums)[4], const LeftFragment<Parts>& left, const RightFragment<Parts>& right) {
  mma_sync(sums, left, right);
}

}  // namespace assay::kernels
