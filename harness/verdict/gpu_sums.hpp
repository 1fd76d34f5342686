// sum_box for values in GPU memory. It uses no atomics, so a verdict repeats bit for bit.
#pragma once

#include <cuda_runtime_api.h>

#include "assay/harness/base/tally.hpp"

namespace assay {

int64_t gpu_sums_workspace_bytes(const Box& box);

/// Waits for the stream.
BoxSums sum_box_on_gpu(const Box& box, const Comparands& values, void* workspace, cudaStream_t stream);

}  // namespace assay
