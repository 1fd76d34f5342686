// The direct path: one thread, or one loop iteration on the CPU, scans one window.
#include <cmath>

#include "assay/kernels/common/for_each.cuh"
#include "assay/kernels/max_pool3d/window.hpp"

namespace assay::kernels::max_pool3d {
namespace {

struct ScanWindow {
  Axis depth;
  Axis height;
  Axis width;
  std::array<int64_t, 5> shape;
  std::array<int64_t, 5> strides;
  const float* input;
  float* output;
  int64_t* indices;

  ASSAY_HOST_DEVICE void operator()(int64_t position) const {
    const int64_t row = position / shape[4];
    const int64_t plane = row / shape[3];
    const int64_t volume = plane / shape[2];
    const Taps along_w = taps_inside(width, position - row * shape[4]);
    const Taps along_h = taps_inside(height, row - plane * shape[3]);
    const Taps along_d = taps_inside(depth, plane - volume * shape[2]);
    const float* source = input + volume / shape[1] * strides[0] + volume % shape[1] * strides[1];

    float best = -INFINITY;
    int64_t best_index = (along_d.first * height.size + along_h.first) * width.size + along_w.first;
    for (int64_t i = 0; i < along_d.count; ++i) {
      const int64_t d = along_d.first + i * depth.dilation;
      for (int64_t j = 0; j < along_h.count; ++j) {
        const int64_t h = along_h.first + j * height.dilation;
        for (int64_t k = 0; k < along_w.count; ++k) {
          const int64_t w = along_w.first + k * width.dilation;
          const float value = source[d * strides[2] + h * strides[3] + w * strides[4]];
          if (displaces(value, best)) {
            best = value;
            best_index = (d * height.size + h) * width.size + w;
          }
        }
      }
    }
    output[position] = best;
    if (indices != nullptr) {
      indices[position] = best_index;
    }
  }
};

}  // namespace

void run_direct(const Plan& plan, const float* input, float* output, int64_t* indices, cudaStream_t stream) {
  const auto& shape = plan.output_shape;
  const ScanWindow scan{
      .depth = plan.problem.depth,
      .height = plan.problem.height,
      .width = plan.problem.width,
      .shape = shape,
      .strides = input_strides(plan.problem),
      .input = input,
      .output = output,
      .indices = indices,
  };
  for_each_index(plan.target.is_gpu(), stream, shape[0] * shape[1] * shape[2] * shape[3] * shape[4], scan);
}

}  // namespace assay::kernels::max_pool3d
