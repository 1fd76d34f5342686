// Programmatic dependent launch (PDL): a kernel's prologue overlaps the end of the kernel before it in the stream.
// LaunchConfig::pdl asks for it. Before sm_90 both calls do nothing, and launches do not overlap.
#pragma once

namespace assay::kernels {

/// griddepcontrol.wait: returns when the kernel before this one has ended, and what it wrote is visible.
__device__ inline void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

/// griddepcontrol.launch_dependents: once every block has called it or ended, the next kernel may start.
__device__ inline void pdl_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

}  // namespace assay::kernels
