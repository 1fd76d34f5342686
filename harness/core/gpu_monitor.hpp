// What only the driver's management library, NVML, knows. It comes with the driver, so it is loaded at run time.
#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace assay {

/// The driver's release number, or "unknown".
std::string driver_release();

/// The PCI address of the calling thread's current GPU. NVML numbers cards in another order than CUDA does.
std::string current_gpu_address();

struct GpuConditions {
  /// The share of looks at which power or heat held the clocks down.
  double throttled_share = 0;
  /// The most processes, beside this one, that had the card open at one look.
  int other_processes = 0;
};

/// Watches one card. With an empty address, or without NVML, it sees nothing.
class GpuMonitor {
 public:
  static constexpr const char* kLibrary = "libnvidia-ml.so.1";
  /// Asking more often would only repeat the driver's last reading.
  static constexpr std::chrono::milliseconds kLeastPause{20};

  explicit GpuMonitor(const std::string& address, const char* library = kLibrary);

  void look();

  [[nodiscard]] std::optional<GpuConditions> conditions() const;

 private:
  void* library_ = nullptr;
  void* card_ = nullptr;
  std::chrono::steady_clock::time_point last_look_;
  int looks_ = 0;
  int throttled_looks_ = 0;
  int other_processes_ = 0;
};

}  // namespace assay
