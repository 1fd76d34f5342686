// GPU memory that two processes share. Each buffer is an allocation of its own, so that nothing else is in reach.
#include <ATen/ops/from_blob.h>
#include <torch/library.h>

#include <bit>

#include "assay/harness/core/device.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay::bridge {
namespace {

using Handle = std::vector<int64_t>;
constexpr size_t kHandleWords = sizeof(cudaIpcMemHandle_t) / sizeof(int64_t);

template <typename Release>
at::Tensor as_bytes(void* memory, int64_t bytes, Release release) {
  return at::from_blob(
      memory, {bytes}, [release](void* held) { release(held); }, at::device(at::kCUDA).dtype(at::kByte));
}

/// A refusal must not be left for the next launch to find.
void check_and_clear(cudaError_t status, const char* what) {
  if (status != cudaSuccess) {
    cudaGetLastError();
  }
  check_cuda(status, what);
}

std::tuple<at::Tensor, Handle> share_memory(int64_t bytes) {
  void* memory = nullptr;
  check_and_clear(cudaMalloc(&memory, bytes), "allocating shared GPU memory");
  const at::Tensor buffer = as_bytes(memory, bytes, &cudaFree);
  cudaIpcMemHandle_t handle{};
  check_and_clear(cudaIpcGetMemHandle(&handle, memory), "sharing GPU memory");
  const auto words = std::bit_cast<std::array<int64_t, kHandleWords>>(handle);
  return {buffer, Handle(words.begin(), words.end())};
}

at::Tensor open_memory(const Handle& handle, int64_t bytes) {
  std::array<int64_t, kHandleWords> words{};
  require(handle.size() == words.size(), "this is no handle of GPU memory");
  std::ranges::copy(handle, words.begin());
  void* memory = nullptr;
  check_and_clear(
      cudaIpcOpenMemHandle(&memory, std::bit_cast<cudaIpcMemHandle_t>(words), cudaIpcMemLazyEnablePeerAccess),
      "opening shared GPU memory");
  return as_bytes(memory, bytes, &cudaIpcCloseMemHandle);
}

TORCH_LIBRARY_FRAGMENT(assay_harness, library) {  // NOLINT: LibTorch's registration macro
  library.def("share_memory", &share_memory);
  library.def("open_memory", &open_memory);
}

}  // namespace
}  // namespace assay::bridge
