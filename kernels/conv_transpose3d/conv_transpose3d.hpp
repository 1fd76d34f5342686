// Transposed 3-D convolution of float32 tensors, with the semantics of torch.nn.ConvTranspose3d.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "assay/kernels/common/accuracy.hpp"
#include "assay/kernels/common/target.hpp"

namespace assay::kernels::conv_transpose3d {

/// One spatial axis of the input.
struct Axis {
  int64_t size = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t output_padding = 0;
  int64_t dilation = 1;
};

struct Problem {
  int64_t batch = 1;
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  int64_t groups = 1;
  Axis depth;
  Axis height;
  Axis width;
  Accuracy accuracy = Accuracy::kFp32;
  /// In elements, in the order batch, channel, depth, height, width. Contiguous if absent.
  std::optional<std::array<int64_t, 5>> input_strides;
};

enum class Path : uint8_t {
  kDirect,  ///< One thread an output. Serves every problem, on the CPU too.
  kWgmma,   ///< An implicit GEMM on Hopper's tensor cores.
  kPlanes,  ///< The same, plane by plane: for TF32, stride 1, three depth taps and up to 48 output channels a group.
};

std::string_view name_of(Path path);

struct Plan {
  Problem problem;
  std::array<int64_t, 5> output_shape{};
  Target target;
  Path path = Path::kDirect;
  int64_t workspace_bytes = 0;
};

/// All but the input are contiguous.
struct Operands {
  const float* input = nullptr;
  const float* weight = nullptr;  ///< (in_channels, out_channels / groups, depth, height, width).
  const float* bias = nullptr;    ///< May be null.
  float* output = nullptr;
  void* workspace = nullptr;  ///< Aligned to 16 bytes. May be null if the plan needs none.
};

/// Batch, channels, depth, height and width of the result. Throws InvalidArgument for a problem that PyTorch rejects.
std::array<int64_t, 5> output_shape(const Problem& problem);

/// Validates the problem and picks the fastest path, or takes `path` and throws if that cannot serve it.
Plan make_plan(const Problem& problem, const Target& target, std::optional<Path> path = std::nullopt);

/// A GPU plan only queues work on `stream`; a CPU plan ignores it and returns when done.
void run(const Plan& plan, const Operands& operands, cudaStream_t stream);

}  // namespace assay::kernels::conv_transpose3d
