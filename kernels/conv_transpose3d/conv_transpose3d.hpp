// Transposed 3-D convolution and its gradients, with the semantics of torch.nn.ConvTranspose3d.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "assay/kernels/common/accuracy.hpp"
#include "assay/kernels/common/dtype.hpp"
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

  bool operator==(const Axis&) const = default;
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
  DType dtype = DType::kFloat32;  ///< Of all tensors. The accuracy applies to float32 alone.
  /// The output, and the gradient of the input, are channels-last and not contiguous.
  bool is_channels_last = false;

  bool operator==(const Problem&) const = default;
};

enum class Path : uint8_t {
  kDirect,   ///< One thread an output. Serves every problem, on the CPU too.
  kWgmma,    ///< An implicit GEMM on Hopper's tensor cores, for contiguous outputs.
  kPlanes,   ///< The same, plane by plane: for stride 1, three depth taps and up to 48 output channels a group.
  kHalo,     ///< An implicit GEMM on tiles with their halos, with wgmma. For all types and layouts, and the gradients.
  kMma,      ///< The same with mma.sync, for sm_80 and newer.
  kCol2im,   ///< One of those two with the taps among its columns, and then their sum. For very few output channels.
  kStencil,  ///< One thread a few outputs, without tensor cores. For groups of very few channels.
  kTma,      ///< A GEMM whose rows the TMA gathers, on Hopper. For many channels in one group, and the gradients.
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

/// The same in the problem's type. The output has the problem's layout.
struct Buffers {
  const void* input = nullptr;
  const void* weight = nullptr;
  const void* bias = nullptr;
  void* output = nullptr;
  void* workspace = nullptr;
};

/// The backward pass. Each of its results is computed only if it is not null.
struct Gradients {
  const void* output = nullptr;
  void* input = nullptr;
  void* weight = nullptr;
  void* bias = nullptr;
};

struct BackwardPlan {
  Problem problem;
  Target target;
  bool is_gradient_channels_last = false;  ///< That of the output. Else it is contiguous.
  Path input_path = Path::kDirect;
  Path weight_path = Path::kDirect;
  int64_t workspace_bytes = 0;
};

/// Batch, channels, depth, height and width of the result. Throws InvalidArgument for a problem that PyTorch rejects.
std::array<int64_t, 5> output_shape(const Problem& problem);

/// Validates the problem and picks the fastest path, or takes `path` and throws if that cannot serve it.
Plan make_plan(const Problem& problem, const Target& target, std::optional<Path> path = std::nullopt);

/// A GPU plan only queues work on `stream`; a CPU plan ignores it and returns when done.
void run(const Plan& plan, const Operands& operands, cudaStream_t stream);

/// The same for every type.
void forward(const Plan& plan, const Buffers& buffers, cudaStream_t stream);

/// `path` may be kDirect, kHalo, kMma or kTma.
BackwardPlan make_backward_plan(const Problem& problem, bool is_gradient_channels_last, const Target& target,
                                std::optional<Path> path = std::nullopt);

/// Reads the input, the weight and a workspace for this plan from `buffers`. Every sum has a fixed order.
void backward(const BackwardPlan& plan, const Buffers& buffers, const Gradients& gradients, cudaStream_t stream);

}  // namespace assay::kernels::conv_transpose3d
