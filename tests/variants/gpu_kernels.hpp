// Kernels for the faults that only a GPU can have.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstdint>

namespace assay::variants {

struct MatmulArguments {
  const float* x;
  const float* w;
  const float* bias;
  float* y;
  float* workspace;  ///< As large as y.
  int m;
  int n;
  int k;
};

enum class MatmulKernel : uint8_t {
  kPlain,
  kAtomics,
  kJoinedSideStream,
  kUnjoinedSideStream,
  kDefaultStream,
  kWaits,
  kDirtyWorkspace,
  kReadsPastEnd,
  kWritesPastEnd,
};

void launch_matmul(MatmulKernel kernel, const MatmulArguments& arguments, cudaStream_t stream);

/// One block a row. Without `barriers`, warps read the block's sum before all have added to it.
void launch_softmax(const float* x, const float* mask, float* y, int rows, int width, bool barriers,
                    cudaStream_t stream);

void launch_illegal_access(cudaStream_t stream);

void launch_wait(std::chrono::nanoseconds duration, cudaStream_t stream);

/// A warp barrier whose mask leaves out threads that reach it.
void launch_bad_barrier(float* y, cudaStream_t stream);

}  // namespace assay::variants
