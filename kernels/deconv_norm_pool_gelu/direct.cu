// The direct path: one thread, or one loop iteration on the CPU, makes one row of outputs. To store nothing, it
// convolves each row under it at least twice: for its moments, and to normalize it.
#include "assay/kernels/common/for_each.cuh"
#include "assay/kernels/conv_transpose3d/point.hpp"
#include "assay/kernels/deconv_norm_pool_gelu/store_output.cuh"

namespace assay::kernels::deconv_norm_pool_gelu {
namespace {

struct MakeRow {
  conv_transpose3d::PointConvolution convolution;
  std::array<int64_t, 5> shape;
  std::array<int64_t, 3> pool;
  int64_t width;
  float epsilon;
  Norm norm;
  const void* bias;
  void* output;
  DType dtype;

  /// The outputs whose sums a thread holds at once.
  static constexpr int64_t kRun = 64;

  [[nodiscard]] ASSAY_HOST_DEVICE float load(const void* data, int64_t index) const {
    return load_as_float(data, index, dtype);
  }

  /// For `count` outputs from `first` on.
  ASSAY_HOST_DEVICE void add_normalized(int64_t sample, int64_t channel, int64_t d, int64_t h, int64_t first,
                                        int64_t count, float* sums) const {
    double mean = 0;
    double squares = 0;
    for (int64_t w = 0; w < width; ++w) {
      const double value = convolution(sample, channel, d, h, w);
      const double step = value - mean;
      mean += step / static_cast<double>(w + 1);
      squares += step * (value - mean);
    }
    const double inverse_deviation = 1 / sqrt(squares / static_cast<double>(width) + epsilon);
    for (int64_t w = first * pool[2]; w < (first + count) * pool[2]; ++w) {
      const auto normalized = static_cast<float>((convolution(sample, channel, d, h, w) - mean) * inverse_deviation);
      sums[w / pool[2] - first] += normalized * load(norm.gain, w) + load(norm.shift, w);
    }
  }

  ASSAY_HOST_DEVICE void operator()(int64_t row) const {
    const int64_t plane = row / shape[3];
    const int64_t volume = plane / shape[2];
    const int64_t channel = volume % shape[1];
    const float rest = cancelled(bias == nullptr ? 0 : load(bias, channel), load(norm.offset, 0));
    for (int64_t first = 0; first < shape[4]; first += kRun) {
      const int64_t count = std::min(int64_t{kRun}, shape[4] - first);
      float sums[kRun] = {};
      for (int64_t i = 0; i < pool[0] * pool[1]; ++i) {
        add_normalized(volume / shape[1], channel, plane % shape[2] * pool[0] + i / pool[1],
                       row % shape[3] * pool[1] + i % pool[1], first, count, sums);
      }
      for (int64_t w = 0; w < count; ++w) {
        store_output(output, norm.means, row * shape[4] + first + w, dtype,
                     (sums[w] + rest) / static_cast<float>(pool[0] * pool[1] * pool[2]));
      }
    }
  }
};

}  // namespace

void run_direct(const Plan& plan, const Operands& operands, const Norm& norm, cudaStream_t stream) {
  const auto& shape = plan.output_shape;
  const MakeRow make_row{
      .convolution = {plan.problem.convolution, operands},
      .shape = shape,
      .pool = plan.problem.pool,
      .width = conv_transpose3d::output_shape(plan.problem.convolution)[4],
      .epsilon = plan.problem.epsilon,
      .norm = norm,
      .bias = operands.bias,
      .output = operands.output,
      .dtype = plan.problem.convolution.dtype,
  };
  for_each_index(plan.target.is_gpu(), stream, shape[0] * shape[1] * shape[2] * shape[3], make_row);
}

}  // namespace assay::kernels::deconv_norm_pool_gelu
