#include "assay/harness/core/gpu_monitor.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

/// The power cap, the hardware's slowdown, heat as software and hardware see it, and the power brake.
constexpr uint64_t kThrottleReasons = 0x4 | 0x8 | 0x20 | 0x40 | 0x80;

/// NVML's record of one process.
struct Process {
  unsigned id;
  uint64_t memory;
  unsigned gpu_instance;
  unsigned compute_instance;
};

template <typename... Arguments>
bool succeeds(void* library, const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<int (*)(Arguments...)>(library == nullptr ? nullptr : dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

void* start(const char* name) {
  void* library = dlopen(name, RTLD_LAZY);
  return succeeds(library, "nvmlInit_v2") ? library : nullptr;
}

}  // namespace

std::string driver_release() {
  std::array<char, 80> release{};
  return succeeds(start(GpuMonitor::kLibrary), "nvmlSystemGetDriverVersion", release.data(), unsigned{release.size()})
             ? release.data()
             : "unknown";
}

std::string current_gpu_address() {
  int index = 0;
  std::array<char, 32> address{};
  check_cuda(cudaGetDevice(&index), "finding the current GPU");
  check_cuda(cudaDeviceGetPCIBusId(address.data(), address.size(), index), "finding the GPU's address");
  return address.data();
}

GpuMonitor::GpuMonitor(const std::string& address, const char* library)
    : library_(address.empty() ? nullptr : start(library)) {
  if (!succeeds(library_, "nvmlDeviceGetHandleByPciBusId_v2", address.c_str(), &card_)) {
    library_ = nullptr;
  }
}

void GpuMonitor::look() {
  const auto now = std::chrono::steady_clock::now();
  uint64_t reasons = 0;
  if (now - last_look_ < kLeastPause ||
      !succeeds(library_, "nvmlDeviceGetCurrentClocksThrottleReasons", card_, &reasons)) {
    return;
  }
  last_look_ = now;
  ++looks_;
  throttled_looks_ += (reasons & kThrottleReasons) != 0 ? 1 : 0;
  // Counted, not told apart by number: in a container the driver reports the host's process numbers.
  std::array<Process, 256> processes{};
  unsigned count = processes.size();
  if (succeeds(library_, "nvmlDeviceGetComputeRunningProcesses_v3", card_, &count, processes.data())) {
    other_processes_ = std::max(other_processes_, static_cast<int>(count) - 1);
  }
}

std::optional<GpuConditions> GpuMonitor::conditions() const {
  if (looks_ == 0) {
    return std::nullopt;
  }
  return GpuConditions{static_cast<double>(throttled_looks_) / looks_, other_processes_};
}

}  // namespace assay
