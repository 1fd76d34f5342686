// The recurrence of one LSTM layer alone, forward and backward, in any type. The caller computes the plain matrix
// products around it: the input's share of the gates before, and the gradients of the input and the weights after.
//
// A *row* is one step of one sample. Tensors by row have both directions side by side. Gates are in PyTorch's order.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "assay/kernels/common/accuracy.hpp"
#include "assay/kernels/common/dtype.hpp"
#include "assay/kernels/common/target.hpp"

namespace assay::kernels::lstm::recurrent {

struct Problem {
  int64_t batch = 1;
  int64_t steps = 1;
  int64_t hidden = 1;
  int64_t directions = 1;
  /// Rows from a sample to the next, and from a step to the next. Both are 0 for packed sequences.
  int64_t sample_rows = 1;
  int64_t step_rows = 1;
  DType dtype = DType::kFloat32;
  Accuracy accuracy = Accuracy::kFp32;  ///< For float32.

  [[nodiscard]] constexpr bool is_packed() const { return step_rows == 0; }
  [[nodiscard]] constexpr int64_t states() const { return directions * batch * hidden; }
};

enum class Path : uint8_t {
  kSteps,    ///< The caller multiplies at each step, between calls of `take_step`. Serves everything, on the CPU too.
  kGrid,     ///< One cooperative launch, for sm_80 and newer.
  kCluster,  ///< One launch of independent clusters. For Hopper, and up to 256 hidden units, or 512 forward.
};

std::string_view name_of(Path path);

struct Plan {
  Problem problem;
  Target target;
  bool is_backward = false;
  Path path = Path::kSteps;
  int64_t workspace_bytes = 0;
};

/// Pointers to void have the problem's type. States are by direction, sample and unit. All is contiguous.
struct Operands {
  /// For packed sequences: each step's first row, and each sample's length. No sample is longer than the one before.
  const int* first_rows = nullptr;
  const int* lengths = nullptr;
  std::array<const void*, 2> weights{};                ///< weight_hh, by direction.
  std::array<std::array<const void*, 2>, 2> biases{};  ///< By direction. Each may be null.
  const void* h0 = nullptr;                            ///< Null for zeros, as c0.
  const void* c0 = nullptr;
  /// h0 times the weights, by direction, sample and gate. Needed with h0, except on the cluster path.
  const float* first_gates = nullptr;
  /// By row: the input's share of the gates, without biases. With `cells`, the activations replace it.
  float* gates = nullptr;
  void* output = nullptr;
  void* h_n = nullptr;
  void* c_n = nullptr;
  /// By row: the c and the h that it starts from. Both are null unless a backward pass follows.
  float* cells = nullptr;
  void* previous = nullptr;
  void* workspace = nullptr;
};

struct Gradients {
  /// Each of these three may be null for zeros.
  const void* output = nullptr;
  const void* h_n = nullptr;
  const void* c_n = nullptr;
  void* gates = nullptr;  ///< By row, before the activations.
  /// Those of each sample's first step once more, by direction, sample and gate. Null, as c0, if they are not needed.
  void* first_gates = nullptr;
  void* c0 = nullptr;
};

/// Picks the fastest path, or takes `path` and throws if that cannot serve.
Plan make_plan(const Problem& problem, const Target& target, bool is_backward, std::optional<Path> path = std::nullopt);

/// For the persistent paths. The backward pass reads the lengths, the weights, the gates and the cells.
void run(const Plan& plan, const Operands& operands, const Gradients& gradients, cudaStream_t stream);

/// Copies numbers to the device in the arguments of launches, so that it neither waits nor stops a graph's capture.
void place_table(std::span<const int> table, int* placed, const Target& target, cudaStream_t stream);

/// On the steps path, each step leaves `sent`, which the caller multiplies with the weights into `products`. Forward,
/// `sent` is h, and backward the gates' gradient. Both are by direction and sample, in the workspace.
struct Exchange {
  void* sent;
  float* products;
};

Exchange exchange_of(const Plan& plan, void* workspace);

/// `turn` counts from 0 in the order of the work. The first turn reads no products.
void take_step(const Plan& plan, const Operands& operands, const Gradients& gradients, int64_t turn,
               cudaStream_t stream);

}  // namespace assay::kernels::lstm::recurrent
