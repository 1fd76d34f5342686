#pragma once

#include <c10/core/Device.h>

#include <map>
#include <string>

namespace assay {

/// What LibTorch's copy and matrix product reach on the device: "gb_per_s" and "fp32_tflop_per_s", and on a GPU also
/// "tf32_tflop_per_s" and "fp16_tflop_per_s". Empty if the device has no room for measuring them.
std::map<std::string, double> measure_ceilings(c10::Device device);

}  // namespace assay
