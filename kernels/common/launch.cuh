// Launches that overlap the end of the kernel before them, on cards that can.
#pragma once

#include <array>

#include "assay/kernels/common/error.hpp"
#include "assay/kernels/common/target.hpp"

namespace assay::kernels {

struct Grid {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  int cluster_blocks = 0;  ///< Along x, or 0 for no clusters.
  /// The kernel may start before the one before it has ended. It must call `await_earlier_kernel` before it touches
  /// anything that one reads or writes. An operator's first launch does not overlap, so its operands are always ready.
  bool overlaps = false;
};

/// Returns when the kernel before this one in the stream has ended, and what it wrote is visible.
__device__ inline void await_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

/// Once every block has said so, a following launch that overlaps may start.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

template <typename Kernel, typename... Arguments>
void launch(Kernel* kernel, const Grid& grid, const Target& target, cudaStream_t stream,
            const Arguments&... arguments) {
  constexpr int kFreeSharedBytes = 48 * 1024;
  if (grid.shared_bytes > kFreeSharedBytes) {
    // Always the device's limit: a smaller value could undercut another host thread's launch of the same kernel.
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, target.shared_bytes_per_block),
               "reserving shared memory");
  }
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  // Newer cards compile the PTX of sm_80, which cannot wait.
  if (grid.overlaps && target.architecture == 90) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster_blocks > 0) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster_blocks), 1, 1};
  }
  const cudaLaunchConfig_t configuration{
      .gridDim = grid.blocks,
      .blockDim = dim3(grid.threads),
      .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
      .stream = stream,
      .attrs = attributes.data(),
      .numAttrs = count,
  };
  check_cuda(cudaLaunchKernelEx(&configuration, kernel, arguments...), "launching a kernel");
}

}  // namespace assay::kernels
