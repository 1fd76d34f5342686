// The gated triangle attention block, from LayerNorm to the output projection, on contiguous float32 tensors.
#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <string_view>

#include "assay/kernels/common/accuracy.hpp"
#include "assay/kernels/common/arithmetic.hpp"
#include "assay/kernels/common/target.hpp"

namespace assay::kernels::triangle_attention {

/// What a zero in the mask does to the score of row i, query j and key k.
enum class Masking : uint8_t {
  kQueryKey,  ///< mask[j, k] makes it minus infinity. A query without any key gives NaN.
  kRowKey,    ///< mask[i, k] replaces it with kMaskedScore. A row without any key gives the mean of the values.
};

inline constexpr float kMaskedScore = -1e9F;

/// Where the projections of all rows would take more, a forward pass takes the rows in runs.
inline constexpr int64_t kMaxProjectedBytes = 1'250'000'000;

struct Problem {
  int64_t batch = 1;
  int64_t size = 1;  ///< N, of the N by N pairs.
  int64_t channels = 1;
  int64_t heads = 1;
  Masking masking = Masking::kQueryKey;
  /// Around the ending node: the pairs, the mask and the result are transposed.
  bool ending = false;
  float epsilon = 1e-5F;
  Accuracy accuracy = Accuracy::kFp32;

  [[nodiscard]] constexpr int64_t pairs() const { return batch * size * size; }
  [[nodiscard]] constexpr int64_t head_channels() const { return channels / heads; }
};

enum class Path : uint8_t {
  kDirect,  ///< One thread a query and head. Serves every problem, on the CPU too.
  kFlash,   ///< Tensor cores and an online softmax. For sm_80 and newer, and head sizes up to 64 that 4 divides.
  kFused,   ///< The same with one block a row. For N up to 32, up to 64 channels, and head sizes 16 and 32.
};

std::string_view name_of(Path path);

struct Plan {
  Problem problem;
  Target target;
  Path path = Path::kDirect;
  int64_t workspace_bytes = 0;
};

/// All in the memory of the device that runs the plan.
struct Operands {
  const float* pairs = nullptr;  ///< (batch, N, N, channels).
  /// (batch, N, N), of either type. If both are null, nothing is masked.
  const float* float_mask = nullptr;
  const bool* bool_mask = nullptr;
  const float* gain = nullptr;
  const float* shift = nullptr;
  /// Each is (channels, channels), but for `bias`: (heads, channels).
  Linear query;
  Linear key;
  Linear value;
  Linear bias;
  Linear gate;
  Linear out;
  float* output = nullptr;  ///< Shaped as the pairs.
  void* workspace = nullptr;
};

/// Throws InvalidArgument for a bad problem.
void validate(const Problem& problem);

/// Validates the problem and picks the fastest path, or takes `path` and throws if that cannot serve it.
Plan make_plan(const Problem& problem, const Target& target, std::optional<Path> path = std::nullopt);

/// A GPU plan only queues work on `stream`; a CPU plan ignores it and returns when done.
void run(const Plan& plan, const Operands& operands, cudaStream_t stream);

}  // namespace assay::kernels::triangle_attention
