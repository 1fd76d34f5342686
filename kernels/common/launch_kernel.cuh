// Kernel launches with dynamic shared memory, thread block clusters and programmatic dependent launch.
#pragma once

#include <array>

#include "assay/kernels/common/error.hpp"
#include "assay/kernels/common/sm90/pdl.cuh"
#include "assay/kernels/common/target.hpp"

namespace assay::kernels {

struct LaunchConfig {
  dim3 grid;
  int threads = 0;       ///< Of a block.
  int shared_bytes = 0;  ///< Dynamic shared memory.
  int cluster_size = 0;  ///< Blocks along x, or 0 for no clusters.
  /// Programmatic dependent launch: the kernel may start before the one before it has ended. It must call `pdl_wait`
  /// before it touches anything that one reads or writes. An operator's first launch never asks for this, so the
  /// caller's operands are always ready.
  bool pdl = false;
  /// All blocks are resident at once, whatever else runs on the card, so they may wait for each other.
  bool cooperative = false;
};

template <typename Kernel, typename... Arguments>
void launch_kernel(Kernel* kernel, const LaunchConfig& config, const Target& target, cudaStream_t stream,
                   const Arguments&... arguments) {
  constexpr int kSharedBytesWithoutOptIn = 48 * 1024;
  constexpr int kPortableClusterSize = 8;
  if (config.shared_bytes > kSharedBytesWithoutOptIn) {
    // Always the device's limit: a smaller value could undercut another host thread's launch of the same kernel.
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, target.shared_bytes_per_block),
               "reserving shared memory");
  }
  if (config.cluster_size > kPortableClusterSize) {
    check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
               "allowing a large cluster");
  }
  std::array<cudaLaunchAttribute, 3> attributes{};
  unsigned count = 0;
  // Other code may come from the PTX of sm_80, in which pdl_wait does nothing.
  if (config.pdl && target.is_hopper()) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (config.cluster_size > 0) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(config.cluster_size), 1, 1};
  }
  if (config.cooperative) {
    attributes[count].id = cudaLaunchAttributeCooperative;
    attributes[count++].val.cooperative = 1;
  }
  const cudaLaunchConfig_t runtime_config{
      .gridDim = config.grid,
      .blockDim = dim3(config.threads),
      .dynamicSmemBytes = static_cast<size_t>(config.shared_bytes),
      .stream = stream,
      .attrs = attributes.data(),
      .numAttrs = count,
  };
  check_cuda(cudaLaunchKernelEx(&runtime_config, kernel, arguments...), "launching a kernel");
}

}  // namespace assay::kernels
