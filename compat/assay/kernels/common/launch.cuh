#pragma once

#include "assay/kernels/common/launch_kernel.cuh"

namespace assay::kernels {

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  int cluster_blocks = 0;
  bool overlaps = false;
};

__device__ inline void await_earlier_kernel() { pdl_wait(); }
__device__ inline void admit_next_kernel() { pdl_launch_dependents(); }

template <typename Kernel, typename... Arguments>
void launch(Kernel* kernel, const Grid& grid, const Target& target, cudaStream_t stream,
            const Arguments&... arguments) {
  launch_kernel(kernel, {grid.blocks, grid.threads, grid.shared_bytes, grid.cluster_blocks, grid.overlaps}, target,
                stream, arguments...);
}

}  // namespace assay::kernels
