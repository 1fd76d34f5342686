// The devices that checks run on.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/StreamGuard.h>

#include <optional>
#include <string>
#include <string_view>

#include "assay/harness/core/elementwise.hpp"
#include "assay/kernels/common/target.hpp"

namespace assay {

/// "cpu" or "cuda".
std::string name_of(c10::DeviceType device);
c10::DeviceType parse_device(std::string_view name);

/// Why CUDA work cannot run here, or nothing if it can. Starts the CUDA driver.
const std::optional<std::string>& why_no_gpu();

/// Whether the environment variable is set, and neither empty nor 0.
bool environment_flag(const char* name);

/// Whether ASSAY_REQUIRE_GPU turns a missing GPU from a skip into a failure.
bool gpu_required();

/// The device asked for, or else the GPU if there is one. Throws InvalidArgument if a GPU is asked for and missing, and
/// CudaError if ASSAY_REQUIRE_GPU misses it.
c10::DeviceType choose_device(std::optional<c10::DeviceType> wanted);

/// The host, or LibTorch's current stream on the device.
Queue queue_of(c10::Device device);

/// What kernels plan for when they run on this device.
kernels::Target target_of(c10::Device device);

/// Waits for all work on the device, and throws CudaError if any of it failed.
void synchronize(c10::Device device);

/// Whether an illegal access or the like has left this process unable to use the GPU again.
bool gpu_context_lost();

/// While it lives, LibTorch's current stream is one that does not synchronize with the default stream.
class WorkStreamScope {
 public:
  explicit WorkStreamScope(c10::Device device);

 private:
  c10::OptionalStreamGuard guard_;
};

}  // namespace assay
