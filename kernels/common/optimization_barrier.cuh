#pragma once

namespace assay::kernels {

/// Returns the value, of which the compiler then knows nothing. What is computed from it is not hoisted out of a loop,
/// where it would hold registers that the loop needs.
__device__ inline int optimization_barrier(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

}  // namespace assay::kernels
