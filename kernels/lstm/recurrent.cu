// The recurrence's plans, its steps path, and the way into the cluster path.
#include "assay/kernels/common/for_each.cuh"
#include "assay/kernels/common/shape.hpp"
#include "assay/kernels/common/workspace.hpp"
#include "assay/kernels/lstm/cell.cuh"
#include "assay/kernels/lstm/paths.hpp"

namespace assay::kernels::lstm::recurrent {
namespace {

constexpr const char* kName = "lstm";

struct Pieces {
  float* carried;
  Exchange exchange;

  Pieces(const Plan& plan, Workspace& workspace)
      : carried(workspace.take<float>(plan.problem.states())),
        exchange{workspace.take(plan.problem.states() * (plan.is_backward ? kGates : 1) * bytes_of(plan.problem.dtype)),
                 workspace.take<float>(plan.problem.states() * (plan.is_backward ? 1 : kGates))} {}
};

/// The index runs over the states.
template <typename T, bool IsBackward>
struct Step {
  Work work;
  Exchange exchange;
  int turn;

  ASSAY_HOST_DEVICE void operator()(int64_t state) const {
    const Problem& problem = work.problem;
    const auto unit = static_cast<int>(state % problem.hidden);
    const auto sample = static_cast<int>(state / problem.hidden % problem.batch);
    const int direction = state < problem.batch * problem.hidden ? 0 : 1;
    const int64_t first_gate = kGates * (state - unit) + unit;
    if constexpr (IsBackward) {
      BackwardCell<T> cell(work, direction, turn, sample, unit);
      cell.prepare();
      const Four gates = cell.advance(turn == 0 ? 0 : exchange.products[state]);
      cell.store(work);
      for (int gate = 0; gate < kGates; ++gate) {
        store_from_float(exchange.sent, first_gate + gate * problem.hidden, problem.dtype, gates[gate]);
      }
    } else {
      ForwardCell<T> cell(work, direction, turn, sample, unit);
      Four recurrent = biases_of(work, direction, unit);
      for (int gate = 0; gate < kGates && turn > 0; ++gate) {
        recurrent[gate] += exchange.products[first_gate + gate * problem.hidden];
      }
      store_from_float(exchange.sent, state, problem.dtype, cell.advance(recurrent));
      cell.store(work);
    }
  }
};

template <typename T>
void launch_step(const Plan& plan, const Work& work, const Exchange& exchange, int turn, cudaStream_t stream) {
  const auto launch = [&](const auto& step) {
    for_each_index(plan.target.is_gpu(), stream, plan.problem.states(), step);
  };
  plan.is_backward ? launch(Step<T, true>{work, exchange, turn}) : launch(Step<T, false>{work, exchange, turn});
}

struct PlaceNumbers {
  std::array<int, 896> numbers;
  int* placed;

  ASSAY_HOST_DEVICE void operator()(int64_t index) const { placed[index] = numbers[index]; }
};

/// For one step: two launches, the product, and the traffic of the cells.
double steps_microseconds(const Problem& problem) {
  const bool is_float = problem.dtype == DType::kFloat32;
  const double teraflops = is_float ? (problem.accuracy == Accuracy::kFp32 ? 45 : 300) : 600;
  const auto states = static_cast<double>(problem.states());
  return 9 + states * (8e-6 * static_cast<double>(problem.hidden) / teraflops + 2.5e-5);
}

/// Without 3xTF32, clusters share multiprocessors. They then lose only to many short sequences, for which each wave
/// loads the weights again, if the largest cluster is also far from full.
bool forward_clusters_pay(const Problem& problem, const Target& target) {
  constexpr int64_t kFewSteps = 64;
  const bool is_3xtf32 = problem.dtype == DType::kFloat32 && problem.accuracy == Accuracy::kFp32;
  if (problem.hidden > kMaxClusterUnits) {
    return clusters_pay(problem.batch * problem.directions, problem.hidden, target);
  }
  const bool is_sparse = 2 * problem.hidden > kMaxClusterUnits && 5 * problem.hidden < 4 * kMaxClusterUnits;
  return clusters_pay(problem.batch * problem.directions / 2, problem.hidden, target) ||
         (!is_3xtf32 && (problem.steps >= kFewSteps || !is_sparse));
}

void run_clusters(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  const Problem& problem = plan.problem;
  const int64_t width = problem.directions * problem.hidden;
  Layer layer{.directions = static_cast<int>(problem.directions),
              .batch = static_cast<int>(problem.batch),
              .hidden = static_cast<int>(problem.hidden),
              .sample_pitch = problem.sample_rows * width,
              .accuracy = problem.dtype == DType::kFloat32 ? problem.accuracy : Accuracy::kTf32,
              .dtype = problem.dtype};
  // The kernel casts these pointers to the layer's type.
  const auto at = [&problem](const void* start, int64_t index) {
    const char* bytes = static_cast<const char*>(start);
    return start == nullptr ? nullptr
                            : reinterpret_cast<float*>(const_cast<char*>(bytes) + index * bytes_of(problem.dtype));
  };
  for (int direction = 0; direction < layer.directions; ++direction) {
    const int64_t start = direction * ((problem.steps - 1) * problem.step_rows * width + problem.hidden);
    const int64_t state = direction * problem.batch * problem.hidden;
    layer.sweeps[direction] = {
        .recurrent = {at(operands.weights[direction], 0), at(operands.biases[direction][0], 0)},
        .steps = static_cast<int>(problem.steps),
        .step_pitch = (direction == 0 ? width : -width) * problem.step_rows,
        .gates = operands.gates + kGates * start,
        .output = at(operands.output, start),
        .h0 = at(operands.h0, state),
        .c0 = at(operands.c0, state),
        .h_n = at(operands.h_n, state),
        .c_n = at(operands.c_n, state),
        .other_bias = operands.biases[direction][1],
        .cells = operands.cells == nullptr ? nullptr : operands.cells + start,
        .previous = at(operands.previous, start),
    };
  }
  run_typed_in_clusters(layer, plan.target, stream);
}

}  // namespace

std::string_view name_of(Path path) { return std::array{"steps", "grid", "cluster"}[static_cast<size_t>(path)]; }

Plan make_plan(const Problem& problem, const Target& target, bool is_backward, std::optional<Path> path) {
  require_in_range(kName, "the batch size", problem.batch, 0);
  require_in_range(kName, "the sequence length", problem.steps, 1);
  require_in_range(kName, "four times hidden_size", kGates * problem.hidden, kGates);
  Plan plan{problem, target, is_backward};
  const std::optional<double> on_grid = grid_microseconds(plan);
  const bool is_3xtf32 = problem.dtype == DType::kFloat32 && problem.accuracy == Accuracy::kFp32;
  const bool has_clusters = (is_backward ? !is_3xtf32 : !problem.is_packed()) && problem.batch > 0 &&
                            (can_run_in_clusters(problem.hidden, target) ||
                             (!is_backward && !is_3xtf32 && can_run_in_wide_clusters(problem.hidden, target)));
  if (path) {
    require(*path == Path::kSteps || (*path == Path::kGrid ? on_grid.has_value() : has_clusters), kName, ": the ",
            name_of(*path), " path cannot serve this problem on this device");
    plan.path = *path;
  } else if (has_clusters &&
             (is_backward ? backward_clusters_pay(problem, target) : forward_clusters_pay(problem, target))) {
    plan.path = Path::kCluster;
  } else if (on_grid && *on_grid < steps_microseconds(problem)) {
    plan.path = Path::kGrid;
  }
  Workspace workspace;
  const Pieces pieces(plan, workspace);
  plan.workspace_bytes =
      plan.path == Path::kSteps ? workspace.bytes() : (plan.path == Path::kGrid ? grid_workspace_bytes(plan) : 0);
  return plan;
}

void run(const Plan& plan, const Operands& operands, const Gradients& gradients, cudaStream_t stream) {
  require(plan.path != Path::kSteps, kName, ": the steps path runs by take_step");
  require_workspace(kName, operands.workspace, plan.workspace_bytes);
  if (plan.path == Path::kGrid) {
    run_grid(plan, operands, gradients, stream);
  } else {
    plan.is_backward ? run_clusters_backward(plan, operands, gradients, stream) : run_clusters(plan, operands, stream);
  }
}

void place_table(std::span<const int> table, int* placed, const Target& target, cudaStream_t stream) {
  for (PlaceNumbers piece{{}, placed}; !table.empty(); piece.placed += piece.numbers.size()) {
    const size_t count = std::min(table.size(), piece.numbers.size());
    std::ranges::copy(table.first(count), piece.numbers.begin());
    for_each_index(target.is_gpu(), stream, static_cast<int64_t>(count), piece);
    table = table.subspan(count);
  }
}

Exchange exchange_of(const Plan& plan, void* workspace) {
  Workspace all(workspace);
  return Pieces(plan, all).exchange;
}

void take_step(const Plan& plan, const Operands& operands, const Gradients& gradients, int64_t turn,
               cudaStream_t stream) {
  require_workspace(kName, operands.workspace, plan.workspace_bytes);
  Workspace workspace(operands.workspace);
  const Pieces pieces(plan, workspace);
  const Work work{plan.problem, operands, gradients, pieces.carried, pieces.exchange.sent};
  const std::array launchers{launch_step<float>, launch_step<__half>, launch_step<__nv_bfloat16>};
  launchers[static_cast<size_t>(plan.problem.dtype)](plan, work, pieces.exchange, static_cast<int>(turn), stream);
}

}  // namespace assay::kernels::lstm::recurrent
