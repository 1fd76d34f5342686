// ConvTranspose3d, plus a scalar, LayerNorm over width, AvgPool3d and GELU in its erf form, and their gradients.
// The forward pass holds only a small part of the convolution's result.
#pragma once

#include "assay/kernels/conv_transpose3d/conv_transpose3d.hpp"

namespace assay::kernels::deconv_norm_pool_gelu {

struct Problem {
  /// The output is always contiguous, so `is_channels_last` applies to the input's gradient alone.
  conv_transpose3d::Problem convolution;
  /// The pooling's kernel and stride along depth, height and width. What is left over at the ends is dropped.
  std::array<int64_t, 3> pool{1, 1, 1};
  float epsilon = 1e-5F;
};

enum class Path : uint8_t {
  kDirect,  ///< One thread a row of outputs. Serves every problem, on the CPU too.
  kFused,   ///< An implicit GEMM on Hopper's tensor cores, with all the rest in its epilogue.
  kSlabs,   ///< For any GPU, width and pooling: the convolution a slab at a time, and then a kernel for the rest.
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
  float* means = nullptr;         ///< As Buffers::means.
};

/// All operands, in the problem's type.
struct Buffers {
  conv_transpose3d::Buffers convolution;
  const void* offset = nullptr;
  const void* gain = nullptr;
  const void* shift = nullptr;
  /// Optional, and shaped as the output: the windows' means, to which the GELU is applied. `forward` stores them.
  /// With them, `backward` may be faster: see `gains_from_means`.
  void* means = nullptr;
};

/// Each result is computed only if it is not null. The output's gradient is contiguous.
struct Gradients {
  conv_transpose3d::Gradients convolution;
  void* offset = nullptr;
  void* gain = nullptr;
  void* shift = nullptr;
};

struct BackwardPlan {
  Problem problem;
  Target target;
  std::optional<conv_transpose3d::Path> path;  ///< That its three convolutions must take.
  int64_t workspace_bytes = 0;                 ///< It holds the whole of the convolution's result.
};

/// Batch, channels, depth, height and width of the result. Throws InvalidArgument for a problem that PyTorch rejects.
std::array<int64_t, 5> output_shape(const Problem& problem);

/// Validates the problem and picks the fastest path, or takes `path` and throws if that cannot serve it.
Plan make_plan(const Problem& problem, const Target& target, std::optional<Path> path = std::nullopt);

/// `operands.output` takes the final result. A GPU plan only queues work on `stream`; a CPU plan returns when done.
void run(const Plan& plan, const conv_transpose3d::Operands& operands, const Norm& norm, cudaStream_t stream);

/// The same for every type.
void forward(const Plan& plan, const Buffers& buffers, cudaStream_t stream);

/// Whether a layer's backward pass can gain from Buffers::means. `channels` are a group's outputs, and `width` is the
/// norm's. It then does on Hopper, except in 3xTF32.
bool gains_from_means(const std::array<int64_t, 3>& pool, const std::array<int64_t, 3>& stride, int64_t channels,
                      int64_t width);

BackwardPlan make_backward_plan(const Problem& problem, const Target& target,
                                std::optional<conv_transpose3d::Path> path = std::nullopt);

/// `buffers` needs no output, and a workspace for this plan. Every sum has a fixed order.
void backward(const BackwardPlan& plan, const Buffers& buffers, const Gradients& gradients, cudaStream_t stream);

}  // namespace assay::kernels::deconv_norm_pool_gelu
