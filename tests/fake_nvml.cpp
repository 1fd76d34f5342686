// The few functions of NVML that GpuMonitor calls. The card "busy" has three processes, and is capped at every other
// look.
#include <cstdint>
#include <string_view>

namespace {

int busy_card = 0;
int idle_card = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): NVML's names
extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, void** card) {
  *card = std::string_view(address) == "busy" ? &busy_card : &idle_card;
  return std::string_view(address) == "absent" ? 6 : 0;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(void* card, uint64_t* reasons) {
  constexpr uint64_t kIdle = 1;
  constexpr uint64_t kPowerCap = 4;
  ++busy_card;
  *reasons = card == &busy_card && busy_card % 2 == 0 ? kPowerCap : kIdle;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void* card, unsigned* count, void* /*processes*/) {
  *count = card == &busy_card ? 3 : 1;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
