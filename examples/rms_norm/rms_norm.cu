// One warp a row. Each lane takes every 32nd element, and shuffles add up the lanes' sums of squares.
#include <cmath>

#include "rms_norm.hpp"

namespace {

constexpr int kLanes = 32;
constexpr int kRowsPerBlock = 4;

template <typename T>
__host__ __device__ float sum_squares(const RmsNorm<T>& norm, int64_t row, int lane) {
  float sum = 0;
  for (int64_t i = lane; i < norm.width; i += kLanes) {
    const auto x = static_cast<float>(norm.x[row * norm.width + i]);
    sum += x * x;
  }
  return sum;
}

template <typename T>
__host__ __device__ void scale(const RmsNorm<T>& norm, int64_t row, int lane, float squares) {
  const float factor = 1 / sqrtf(squares / static_cast<float>(norm.width) + kEpsilon);
  for (int64_t i = lane; i < norm.width; i += kLanes) {
    const auto x = static_cast<float>(norm.x[row * norm.width + i]);
    norm.y[row * norm.width + i] = static_cast<T>(x * factor * static_cast<float>(norm.gain[i]));
  }
}

template <typename T>
__global__ void rms_norm_kernel(RmsNorm<T> norm) {
  const int64_t row = int64_t{blockIdx.x} * kRowsPerBlock + threadIdx.y;
  const auto lane = static_cast<int>(threadIdx.x);
  if (row < norm.rows) {
    float squares = sum_squares(norm, row, lane);
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      squares += __shfl_xor_sync(~0U, squares, distance);
    }
    scale(norm, row, lane, squares);
  }
}

}  // namespace

template <typename T>
void RmsNorm<T>::launch(cudaStream_t stream) const {
  if (const auto blocks = static_cast<unsigned>((rows + kRowsPerBlock - 1) / kRowsPerBlock); blocks > 0) {
    rms_norm_kernel<<<blocks, dim3(kLanes, kRowsPerBlock), 0, stream>>>(*this);
  }
}

template <typename T>
void RmsNorm<T>::run_on_cpu() const {
  for (int64_t row = 0; row < rows; ++row) {
    float squares = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
      squares += sum_squares(*this, row, lane);
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      scale(*this, row, lane, squares);
    }
  }
}

template struct RmsNorm<float>;
template struct RmsNorm<__nv_bfloat16>;
