// ConvTranspose3d, plus a scalar, LayerNorm over width, AvgPool3d and GELU in its erf form, on float32 tensors.
// No path stores the whole of the convolution's result.
#pragma once

#include "assay/kernels/conv_transpose3d/conv_transpose3d.hpp"

namespace assay::kernels::deconv_norm_pool_gelu {

struct Problem {
  conv_transpose3d::Problem convolution;
  /// The pooling's kernel and stride along depth, height and width. What is left over at the ends is dropped.
  std::array<int64_t, 3> pool{1, 1, 1};
  float epsilon = 1e-5F;
};

enum class Path : uint8_t {
  kDirect,  ///< One thread a row of outputs. Serves every problem, on the CPU too.
  kFused,   ///< An implicit GEMM on Hopper's tensor cores, with all the rest in its epilogue.
  kSlabs,   ///< The same GEMM, for any width and pooling: a slab at a time, and then a kernel for the rest.
};

std::string_view name_of(Path path);

struct Plan {
  Problem problem;
  std::array<int64_t, 5> output_shape{};
  Target target;
  Path path = Path::kDirect;
  int64_t workspace_bytes = 0;
};

/// The parameters after the convolution, in the memory of the device that runs the plan.
struct Norm {
  const float* offset = nullptr;  ///< The scalar.
  const float* gain = nullptr;    ///< One for each column of the convolution's result.
  const float* shift = nullptr;   ///< Likewise.
};

/// Batch, channels, depth, height and width of the result. Throws InvalidArgument for a problem that PyTorch rejects.
std::array<int64_t, 5> output_shape(const Problem& problem);

/// Validates the problem and picks the fastest path, or takes `path` and throws if that cannot serve it.
Plan make_plan(const Problem& problem, const Target& target, std::optional<Path> path = std::nullopt);

/// `operands.output` takes the final result. A GPU plan only queues work on `stream`; a CPU plan returns when done.
void run(const Plan& plan, const conv_transpose3d::Operands& operands, const Norm& norm, cudaStream_t stream);

}  // namespace assay::kernels::deconv_norm_pool_gelu
