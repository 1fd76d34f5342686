// torch.nn.LSTM with batch_first on contiguous float32 tensors: the whole sequence, or a Linear of its last step.
#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <span>
#include <string_view>

#include "assay/kernels/common/accuracy.hpp"
#include "assay/kernels/common/arithmetic.hpp"
#include "assay/kernels/common/target.hpp"

namespace assay::kernels::lstm {

struct Problem {
  int64_t batch = 1;
  int64_t steps = 1;
  int64_t features = 1;
  int64_t hidden = 1;
  int64_t layers = 1;
  bool bidirectional = false;
  /// If positive, the result is a Linear of the last step with this many outputs, and not the sequence.
  int64_t head = 0;
  Accuracy accuracy = Accuracy::kFp32;

  [[nodiscard]] constexpr int64_t directions() const { return bidirectional ? 2 : 1; }
  /// The values that a layer gives for one step.
  [[nodiscard]] constexpr int64_t width() const { return directions() * hidden; }
  [[nodiscard]] constexpr int64_t features_of(int64_t layer) const { return layer == 0 ? features : width(); }
};

enum class Path : uint8_t {
  kDirect,    ///< One launch a step and one thread a hidden unit. Serves every problem, on the CPU too.
  kStepwise,  ///< A matrix product a layer, and then one launch a step. For sm_80 and newer.
  kCluster,   ///< A matrix product a layer, and then one persistent launch. For Hopper, and up to 256 hidden units.
};

std::string_view name_of(Path path);

struct Plan {
  Problem problem;
  Target target;
  Path path = Path::kDirect;
  int64_t workspace_bytes = 0;
};

/// One direction of one layer. Both have 4 * hidden rows: the input, forget, cell and output gates.
struct Cell {
  Linear input;
  Linear recurrent;
};

/// All pointers are in the memory of the device that runs the plan. `cells` itself is on the host.
struct Operands {
  const float* input = nullptr;  ///< (batch, steps, features).
  const float* h0 = nullptr;     ///< (layers * directions, batch, hidden), or null for zeros.
  const float* c0 = nullptr;     ///< Likewise.
  std::span<const Cell> cells;   ///< By layer, and then by direction.
  Linear head;
  float* output = nullptr;  ///< (batch, steps, directions * hidden), or (batch, head).
  float* h_n = nullptr;     ///< Shaped as h0. Not used with a head.
  float* c_n = nullptr;     ///< Likewise.
  void* workspace = nullptr;
};

/// Throws InvalidArgument for a problem that PyTorch rejects.
void validate(const Problem& problem);

/// Validates the problem and picks the fastest path, or takes `path` and throws if that cannot serve it.
Plan make_plan(const Problem& problem, const Target& target, std::optional<Path> path = std::nullopt);

/// A GPU plan only queues work on `stream`; a CPU plan ignores it and returns when done.
void run(const Plan& plan, const Operands& operands, cudaStream_t stream);

}  // namespace assay::kernels::lstm
