#include "assay/harness/core/gpu_monitor.hpp"

#include <gtest/gtest.h>

#include <thread>

#include "assay/harness/core/provenance.hpp"

namespace assay {
namespace {

std::optional<GpuConditions> after_four_looks(const std::string& address,
                                              const char* library = "libassay_fake_nvml.so") {
  GpuMonitor monitor(address, (library_folder() / library).c_str());
  for (int i = 0; i < 4; ++i) {
    monitor.look();
    std::this_thread::sleep_for(GpuMonitor::kLeastPause);
  }
  return monitor.conditions();
}

TEST(GpuMonitor, SeesThrottlingAndOtherProcesses) {
  const GpuConditions busy = after_four_looks("busy").value_or(GpuConditions{});
  EXPECT_EQ(busy.throttled_share, 0.5);
  EXPECT_EQ(busy.other_processes, 2);
}

TEST(GpuMonitor, AnIdleClockAndItsOwnProcessDoNotCount) {
  const GpuConditions idle = after_four_looks("idle").value_or(GpuConditions{1, 1});
  EXPECT_EQ(idle.throttled_share, 0);
  EXPECT_EQ(idle.other_processes, 0);
}

TEST(GpuMonitor, SeesNothingWithoutTheCardOrTheLibrary) {
  EXPECT_FALSE(after_four_looks("absent").has_value());
  EXPECT_FALSE(after_four_looks("busy", "missing.so").has_value());
}

}  // namespace
}  // namespace assay
