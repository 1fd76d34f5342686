// The slabs path, for the widths and poolings that the fused one does not serve. A *slab* is a part of the
// convolution's result that holds whole pooling windows, and is at most twice as large as the input. conv_transpose3d's
// wgmma path writes one to the workspace, and a second kernel normalizes, pools and activates it.
//
// In that kernel a warp owns one row of outputs, and uses no shared memory. It reads each row of the slab three times,
// first from L2 and then from L1: for the mean, for the variance, and to normalize it. The output holds the sums.
#include <algorithm>
#include <cuda/cmath>

#include "assay/kernels/common/choose_path.hpp"
#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/sm80/warp.cuh"
#include "assay/kernels/conv_transpose3d/paths.hpp"
#include "assay/kernels/deconv_norm_pool_gelu/paths.hpp"

namespace assay::kernels::deconv_norm_pool_gelu {
namespace {

namespace convolution = conv_transpose3d;

constexpr int kBlockWarps = 8;

/// Samples, planes and rows of the output.
using Extent = std::array<int64_t, 3>;

struct Slab {
  Extent first;
  Extent count;
};

struct Slabs {
  Extent whole;
  Extent step;
  int64_t packed_bytes = 0;
  int64_t slab_bytes = 0;
};

struct Finish {
  Slab slab;
  std::array<int64_t, 5> shape;
  std::array<int64_t, 3> pool;
  int width;
  float epsilon;
  Norm norm;
  const float* bias;
  const float* convolved;
  float* output;
};

__global__ void __launch_bounds__(kBlockWarps* kWarpSize) finish_kernel(const __grid_constant__ Finish finish) {
  const auto& [first, count] = finish.slab;
  const auto& shape = finish.shape;
  const auto& pool = finish.pool;
  const int64_t row = int64_t{blockIdx.x} * kBlockWarps + threadIdx.x / kWarpSize;
  const int64_t plane = row / count[2];
  const int64_t volume = plane / count[1];
  if (volume >= count[0] * shape[1]) {
    return;
  }
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const auto window = static_cast<int>(pool[2]);
  const int64_t output_plane = (first[0] * shape[1] + volume) * shape[2] + first[1] + plane % count[1];
  float* sums = finish.output + (output_plane * shape[3] + first[2] + row % count[2]) * shape[4];
  const float rest = cancelled(finish.bias == nullptr ? 0 : finish.bias[volume % shape[1]], *finish.norm.offset);
  const auto rows_under = static_cast<int>(pool[0] * pool[1]);
  for (int under = 0; under < rows_under; ++under) {
    const int64_t its_plane = plane * pool[0] + under / static_cast<int>(pool[1]);
    const float* values =
        finish.convolved +
        ((its_plane * count[2] + row % count[2]) * pool[1] + under % static_cast<int>(pool[1])) * finish.width;
    const auto mean_of = [&](const auto& term) {
      float sum = 0;
      for (int w = lane; w < finish.width; w += kWarpSize) {
        sum += term(values[w]);
      }
      return warp_reduce_sum<1, kWarpSize>(sum) / static_cast<float>(finish.width);
    };
    const float mean = mean_of([](float value) { return value; });
    const float rstd =
        rsqrtf(mean_of([mean](float value) { return (value - mean) * (value - mean); }) + finish.epsilon);
    for (int column = lane; column < shape[4]; column += kWarpSize) {
      float sum = under == 0 ? rest : sums[column];
      for (int w = column * window; w < (column + 1) * window; ++w) {
        sum += (values[w] - mean) * rstd * finish.norm.gain[w] + finish.norm.shift[w];
      }
      sums[column] =
          under == rows_under - 1 ? gelu(sum / (static_cast<float>(rows_under) * static_cast<float>(window))) : sum;
    }
  }
}

template <typename Body>
void for_each_slab(const Slabs& slabs, const Body& body) {
  const auto [whole, step] = std::pair(slabs.whole, slabs.step);
  for (int64_t n = 0; n < whole[0]; n += step[0]) {
    for (int64_t d = 0; d < whole[1]; d += step[1]) {
      for (int64_t h = 0; h < whole[2]; h += step[2]) {
        body(Slab{{n, d, h},
                  {std::min(step[0], whole[0] - n), std::min(step[1], whole[1] - d), std::min(step[2], whole[2] - h)}});
      }
    }
  }
}

convolution::Problem convolution_of(const Problem& problem, const Slab& slab) {
  convolution::Problem part = problem.convolution;
  part.batch = slab.count[0];
  part.depth = cropped(part.depth, slab.first[1] * problem.pool[0], slab.count[1] * problem.pool[0]);
  part.height = cropped(part.height, slab.first[2] * problem.pool[1], slab.count[2] * problem.pool[1]);
  return part;
}

std::optional<Slabs> plan_slabs(const Problem& problem, const Target& target) {
  constexpr int64_t kMaxFloats = int64_t{1} << 28;
  constexpr int64_t kMaxSlabs = 4096;
  const convolution::Problem& whole = problem.convolution;
  const auto shape = output_shape(problem);
  const int64_t row_floats = shape[1] * problem.pool[0] * problem.pool[1] * unchecked_output_size(whole.width);
  const int64_t input_floats =
      whole.batch * whole.in_channels * whole.depth.size * whole.height.size * whole.width.size;
  int64_t room = std::min(2 * input_floats, kMaxFloats) / row_floats;
  if (room == 0) {
    return std::nullopt;
  }
  Slabs slabs{.whole = {shape[0], shape[2], shape[3]}, .slab_bytes = row_floats * int64_t{sizeof(float)}};
  int64_t count = 1;
  for (int axis = 2; axis >= 0; --axis) {
    const int64_t pieces = cuda::ceil_div(slabs.whole[axis], std::max<int64_t>(room, 1));
    slabs.step[axis] = cuda::ceil_div(slabs.whole[axis], pieces);
    slabs.slab_bytes *= slabs.step[axis];
    room /= slabs.whole[axis];
    count *= pieces;
  }
  bool fits = count <= kMaxSlabs;
  if (fits) {
    for_each_slab(slabs, [&](const Slab& slab) {
      const std::optional<int64_t> bytes = wgmma_workspace_bytes(convolution_of(problem, slab), target);
      fits = fits && bytes.has_value();
      slabs.packed_bytes = bytes.value_or(0);
    });
  }
  return fits ? std::optional(slabs) : std::nullopt;
}

}  // namespace

std::optional<int64_t> slabs_workspace_bytes(const Problem& problem, const Target& target) {
  const std::optional<Slabs> slabs = plan_slabs(problem, target);
  return slabs ? std::optional(slabs->packed_bytes + slabs->slab_bytes) : std::nullopt;
}

void run_slabs(const Plan& plan, const Operands& operands, const Norm& norm, cudaStream_t stream) {
  const Problem& problem = plan.problem;
  const Slabs slabs = as_planned("deconv_norm_pool_gelu", plan_slabs(problem, plan.target));
  auto* convolved = reinterpret_cast<float*>(static_cast<std::byte*>(operands.workspace) + slabs.packed_bytes);
  for_each_slab(slabs, [&](const Slab& slab) {
    const convolution::Problem part = convolution_of(problem, slab);
    const auto shape = unchecked_output_shape(part);
    const float* input = operands.input + slab.first[0] * input_strides(problem.convolution)[0];
    convolution::run_wgmma({part, shape, plan.target}, {input, operands.weight, nullptr, convolved, operands.workspace},
                           stream);
    const int64_t rows = slab.count[0] * shape[1] * slab.count[1] * slab.count[2];
    launch_kernel(finish_kernel, {.grid = dim3(cuda::ceil_div(rows, kBlockWarps)), .threads = kBlockWarps * kWarpSize},
                  plan.target, stream,
                  Finish{slab, plan.output_shape, problem.pool, static_cast<int>(shape[4]), problem.epsilon, norm,
                         operands.bias, convolved, operands.output});
  });
}

}  // namespace assay::kernels::deconv_norm_pool_gelu
