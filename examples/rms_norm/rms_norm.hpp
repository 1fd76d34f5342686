#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime_api.h>

#include <cstdint>

inline constexpr float kEpsilon = 1e-6F;

/// y = x / sqrt(mean(x²) + kEpsilon) * gain, over each contiguous row. T is float or __nv_bfloat16.
template <typename T>
struct RmsNorm {
  const T* x;
  const T* gain;
  T* y;
  int64_t rows;
  int64_t width;

  void launch(cudaStream_t stream) const;

  /// The same code on host memory, so that a machine without a GPU tests it too.
  void run_on_cpu() const;
};
