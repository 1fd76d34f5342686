#include "assay/harness/core/device.hpp"

#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <cstdlib>
#include <map>
#include <mutex>

#include "assay/harness/base/names.hpp"

namespace assay {
namespace {

constexpr auto kDevices = names_of<c10::DeviceType>("device", {{c10::kCPU, "cpu"}, {c10::kCUDA, "cuda"}});

std::optional<std::string> probe_gpu() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    return "no NVIDIA driver is installed";
  }
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    return cudaGetErrorString(status);
  }
  if (const int architecture = kernels::Target::current_gpu().architecture; architecture < 80) {
    return concat("the GPU is sm_", architecture, ", and sm_80 or newer is needed");
  }
  return std::nullopt;
}

c10::Stream work_stream(c10::Device device) {
  // Always the same one: LibTorch caches freed memory for each stream apart.
  static std::mutex mutex;
  static std::map<c10::DeviceIndex, c10::Stream> streams;
  const std::scoped_lock lock(mutex);
  const c10::DeviceIndex index = device.has_index() ? device.index() : c10::cuda::current_device();
  if (!streams.contains(index)) {
    streams.emplace(index, c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index));
  }
  return streams.at(index);
}

}  // namespace

std::string name_of(c10::DeviceType device) { return kDevices.name(device); }

c10::DeviceType parse_device(std::string_view name) { return kDevices.parse(name); }

const std::optional<std::string>& why_no_gpu() {
  static const std::optional<std::string> reason = probe_gpu();
  return reason;
}

bool environment_flag(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && !std::string_view(value).empty() && std::string_view(value) != "0";
}

bool gpu_required() { return environment_flag("ASSAY_REQUIRE_GPU"); }

c10::DeviceType choose_device(std::optional<c10::DeviceType> wanted) {
  if (wanted == c10::kCPU) {
    return c10::kCPU;
  }
  const auto& reason = why_no_gpu();
  if (!reason) {
    return c10::kCUDA;
  }
  if (gpu_required()) {
    throw CudaError("ASSAY_REQUIRE_GPU is set, but " + *reason);
  }
  require(!wanted, "cannot use --device cuda: ", *reason);
  return c10::kCPU;
}

Queue queue_of(c10::Device device) {
  if (!device.is_cuda()) {
    return {};
  }
  return {.on_gpu = true, .stream = c10::cuda::getCurrentCUDAStream(device.index())};
}

kernels::Target target_of(c10::Device device) {
  if (!device.is_cuda()) {
    return kernels::Target::cpu();
  }
  const c10::cuda::CUDAGuard guard(device);
  return kernels::Target::current_gpu();
}

void synchronize(c10::Device device) {
  if (device.is_cuda()) {
    const c10::cuda::CUDAGuard guard(device);
    check_cuda(cudaGetLastError(), "launching on the GPU");
    check_cuda(cudaDeviceSynchronize(), "running on the GPU");
  }
}

bool gpu_context_lost() {
  cudaGetLastError();
  return cudaDeviceSynchronize() != cudaSuccess;
}

WorkStreamScope::WorkStreamScope(c10::Device device) {
  if (device.is_cuda()) {
    synchronize(device);
    guard_.reset_stream(work_stream(device));
  }
}

}  // namespace assay
