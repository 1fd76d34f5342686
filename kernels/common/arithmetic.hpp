// Plain arithmetic for the direct paths, the same on the CPU and the GPU.
#pragma once

#include <cmath>
#include <cstdint>

#include "assay/kernels/common/host_device.hpp"

namespace assay::kernels {

ASSAY_HOST_DEVICE inline float dot(const float* a, const float* b, int64_t length) {
  float sum = 0;
  for (int64_t i = 0; i < length; ++i) {
    sum += a[i] * b[i];
  }
  return sum;
}

/// An exponential that overflows gives 0, not NaN.
ASSAY_HOST_DEVICE inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

/// A row-major matrix of one row an output, and an optional bias, as in torch.nn.Linear.
struct Linear {
  const float* weight = nullptr;
  const float* bias = nullptr;

  /// One output, for `length` inputs. Null inputs stand for zeros.
  ASSAY_HOST_DEVICE float operator()(int64_t output, const float* inputs, int64_t length) const {
    return (inputs == nullptr ? 0 : dot(weight + output * length, inputs, length)) +
           (bias == nullptr ? 0 : bias[output]);
  }
};

/// Applies `linear` to rows of inputs. The index runs over the contiguous outputs.
struct ApplyLinear {
  Linear linear;
  const float* inputs;
  int64_t input_pitch;
  int64_t length;
  float* outputs;
  int64_t row_outputs;

  ASSAY_HOST_DEVICE void operator()(int64_t index) const {
    outputs[index] = linear(index % row_outputs, inputs + index / row_outputs * input_pitch, length);
  }
};

}  // namespace assay::kernels
