#include <cmath>
#include <cuda/ptx>

#include "assay/kernels/common/error.hpp"
#include "assay/kernels/common/host_device.hpp"
#include "assay/tests/variants/gpu_kernels.hpp"

namespace assay::variants {
namespace {

constexpr int kThreads = 128;
constexpr int kWarp = 32;
constexpr int kSplits = 16;

__device__ void spin(uint64_t nanoseconds) {
  const uint64_t start = cuda::ptx::get_sreg_globaltimer();
  while (cuda::ptx::get_sreg_globaltimer() - start < nanoseconds) {
  }
}

__global__ void one_thread_an_output(MatmulArguments a, MatmulKernel kernel) {
  const auto output = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  if (output >= a.m * a.n) {
    if (kernel == MatmulKernel::kWritesPastEnd) {
      a.y[output] = 0;
    }
    return;
  }
  const float* x = a.x + int64_t{output / a.n} * a.k;
  const float* w = a.w + int64_t{output % a.n} * a.k;
  float sum = 0;
#pragma unroll 8
  for (int i = 0; i < a.k; ++i) {
    sum += x[i] * w[i];
  }
  if (kernel == MatmulKernel::kReadsPastEnd && output == a.m * a.n - 1) {
    sum += 0 * x[a.k];
  }
  if (kernel == MatmulKernel::kDirtyWorkspace) {
    sum += a.workspace[output];
  }
  a.y[output] = sum + a.bias[output % a.n];
}

/// Splits each sum among blocks, which add their parts in whatever order they finish.
__global__ void split_sums(MatmulArguments a) {
  const auto output = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  if (output >= a.m * a.n) {
    return;
  }
  float sum = blockIdx.y == 0 ? a.bias[output % a.n] : 0;
  for (auto i = static_cast<int>(blockIdx.y); i < a.k; i += kSplits) {
    sum += a.x[int64_t{output / a.n} * a.k + i] * a.w[int64_t{output % a.n} * a.k + i];
  }
  // As on a busy GPU, the order differs from launch to launch.
  __nanosleep(static_cast<unsigned>(clock64() * 2654435761U >> 7U) % 2048);
  atomicAdd(a.y + output, sum);
}

template <typename Combine>
__device__ float block_reduce(float value, float* slots, bool barrier, Combine combine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  }
  if (threadIdx.x % kWarp == 0) {
    slots[threadIdx.x / kWarp] = value;
  }
  if (barrier) {
    __syncthreads();
  }
  const volatile float* seen = slots;
  value = seen[0];
  for (int warp = 1; warp < kThreads / kWarp; ++warp) {
    value = combine(value, seen[warp]);
  }
  return value;
}

__global__ void softmax_rows(const float* x, const float* mask, float* y, int width, bool barriers) {
  __shared__ float maxima[kThreads / kWarp];
  __shared__ float sums[kThreads / kWarp];
  const int64_t start = int64_t{blockIdx.x} * width;
  const auto score = [&](int i) { return mask[start + i] == 0 ? -INFINITY : x[start + i]; };
  const auto first = static_cast<int>(threadIdx.x);
  float largest = -INFINITY;
  for (int i = first; i < width; i += kThreads) {
    largest = fmaxf(largest, score(i));
  }
  largest = block_reduce(largest, maxima, true, [](float a, float b) { return fmaxf(a, b); });
  float sum = 0;
  for (int i = first; i < width; i += kThreads) {
    sum += __expf(score(i) - largest);
  }
  sum = block_reduce(sum, sums, barriers, [](float a, float b) { return a + b; });
  for (int i = first; i < width; i += kThreads) {
    y[start + i] = __expf(score(i) - largest) / sum;
  }
}

__global__ void write_through(float* pointer) { *pointer = 0; }

__global__ void idle(uint64_t nanoseconds) { spin(nanoseconds); }

__global__ void bad_barrier(float* y) {
  __syncwarp(0x0000FFFFU);
  *y = 0;
}

struct SideStream {
  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;

  SideStream() {
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  }

  void order(cudaStream_t first, cudaStream_t second) const {
    check_cuda(cudaEventRecord(event, first), "recording an event");
    check_cuda(cudaStreamWaitEvent(second, event), "waiting for an event");
  }
};

}  // namespace

void launch_matmul(MatmulKernel kernel, const MatmulArguments& arguments, cudaStream_t stream) {
  using enum MatmulKernel;
  const int blocks = kernels::ceil_div(arguments.m * arguments.n, kThreads);
  if (kernel == kAtomics) {
    check_cuda(cudaMemsetAsync(arguments.y, 0, sizeof(float) * arguments.m * arguments.n, stream),
               "clearing the output");
    split_sums<<<dim3(blocks, kSplits), kThreads, 0, stream>>>(arguments);
  } else if (kernel == kJoinedSideStream || kernel == kUnjoinedSideStream) {
    static const SideStream side;
    side.order(stream, side.stream);
    one_thread_an_output<<<blocks, kThreads, 0, side.stream>>>(arguments, kernel);
    if (kernel == kJoinedSideStream) {
      side.order(side.stream, stream);
    }
  } else {
    one_thread_an_output<<<blocks, kThreads, 0, kernel == kDefaultStream ? cudaStreamLegacy : stream>>>(arguments,
                                                                                                        kernel);
  }
  check_cuda(cudaGetLastError(), "launching a variant");
  if (kernel == kWaits) {
    check_cuda(cudaStreamSynchronize(stream), "waiting for a variant");
  }
}

void launch_softmax(const float* x, const float* mask, float* y, int rows, int width, bool barriers,
                    cudaStream_t stream) {
  softmax_rows<<<rows, kThreads, 0, stream>>>(x, mask, y, width, barriers);
}

void launch_illegal_access(cudaStream_t stream) { write_through<<<1, 1, 0, stream>>>(nullptr); }

void launch_wait(std::chrono::nanoseconds duration, cudaStream_t stream) {
  idle<<<1, 1, 0, stream>>>(duration.count());
}

void launch_bad_barrier(float* y, cudaStream_t stream) { bad_barrier<<<1, kWarp, 0, stream>>>(y); }

}  // namespace assay::variants
