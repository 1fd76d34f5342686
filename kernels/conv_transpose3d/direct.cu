// The direct path: one thread, or one loop iteration on the CPU, sums one output.
#include "assay/kernels/common/for_each.cuh"
#include "assay/kernels/conv_transpose3d/point.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

struct SumOutput {
  PointConvolution convolution;
  std::array<int64_t, 5> shape;
  const float* bias;
  float* output;

  ASSAY_HOST_DEVICE void operator()(int64_t position) const {
    const int64_t row = position / shape[4];
    const int64_t plane = row / shape[3];
    const int64_t volume = plane / shape[2];
    const int64_t channel = volume % shape[1];
    output[position] = convolution(volume / shape[1], channel, plane % shape[2], row % shape[3], position % shape[4]) +
                       (bias == nullptr ? 0 : bias[channel]);
  }
};

}  // namespace

void run_direct(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  const auto& shape = plan.output_shape;
  for_each_index(plan.target.is_gpu(), stream, shape[0] * shape[1] * shape[2] * shape[3] * shape[4],
                 SumOutput{PointConvolution(plan.problem, operands), shape, operands.bias, operands.output});
}

}  // namespace assay::kernels::conv_transpose3d
