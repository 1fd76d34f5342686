// The direct path: one launch, or one loop on the CPU, for each step of each layer, and one thread for each hidden unit
// of each sample and direction. A step reads the state h from the layer's output at the step before. The workspace
// holds the cell state and the outputs of two layers, which take turns.
#include <array>

#include "assay/kernels/common/for_each.cuh"
#include "assay/kernels/lstm/paths.hpp"

namespace assay::kernels::lstm {
namespace {

/// The states are those of this layer alone: (directions, batch, hidden).
struct Step {
  Problem problem;
  int64_t features;
  std::array<Cell, 2> cells;
  const float* input;
  const float* h0;
  const float* c0;
  float* c;
  float* output;
  float* h_n;
  int64_t step = 0;

  ASSAY_HOST_DEVICE void operator()(int64_t state) const {
    const int64_t hidden = problem.hidden;
    const int64_t unit = state % hidden;
    const int64_t sample = state / hidden % problem.batch;
    const int64_t direction = state / hidden / problem.batch;
    const int64_t row = sample * problem.steps + (direction == 0 ? step : problem.steps - 1 - step);
    float* h = output + row * problem.width() + direction * hidden;

    const float* last_h = h0 == nullptr ? nullptr : h0 + state - unit;
    float last_c = c0 == nullptr ? 0 : c0[state];
    if (step > 0) {
      last_h = direction == 0 ? h - problem.width() : h + problem.width();
      last_c = c[state];
    }
    const Cell& cell = cells[direction];
    const auto gate = [&](int64_t which) {
      return cell.input(which * hidden + unit, input + row * features, features) +
             cell.recurrent(which * hidden + unit, last_h, hidden);
    };
    c[state] = sigmoid(gate(1)) * last_c + sigmoid(gate(0)) * tanhf(gate(2));
    h[unit] = sigmoid(gate(3)) * tanhf(c[state]);
    if (h_n != nullptr && step == problem.steps - 1) {
      h_n[state] = h[unit];
    }
  }
};

}  // namespace

int64_t direct_workspace_bytes(const Problem& problem) {
  const int64_t sequences = std::min<int64_t>(problem.head > 0 ? problem.layers : problem.layers - 1, 2);
  const int64_t floats = sequences * sequence_floats(problem) + (problem.head > 0 ? state_floats(problem) : 0);
  return floats * int64_t{sizeof(float)};
}

void run_direct(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  const Problem& problem = plan.problem;
  const bool head = problem.head > 0;
  auto* const scratch = static_cast<float*>(operands.workspace);
  float* const sequences = head ? scratch + state_floats(problem) : scratch;
  const float* input = operands.input;
  for (int64_t layer = 0; layer < problem.layers; ++layer) {
    const auto of_layer = [&](auto* states) { return states ? states + layer * state_floats(problem) : nullptr; };
    const auto cells = operands.cells.subspan(layer * problem.directions(), problem.directions());
    const bool is_result = !head && layer == problem.layers - 1;
    Step step{
        .problem = problem,
        .features = problem.features_of(layer),
        .cells = {cells.front(), cells.back()},
        .input = input,
        .h0 = of_layer(operands.h0),
        .c0 = of_layer(operands.c0),
        .c = head ? scratch : of_layer(operands.c_n),
        .output = is_result ? operands.output : sequences + layer % 2 * sequence_floats(problem),
        .h_n = head ? nullptr : of_layer(operands.h_n),
    };
    for (; step.step < problem.steps; ++step.step) {
      for_each_index(plan.target.is_gpu(), stream, state_floats(problem), step);
    }
    input = step.output;
  }
  if (head) {
    const ApplyLinear apply{
        .linear = operands.head,
        .inputs = input + (problem.steps - 1) * problem.width(),
        .input_pitch = problem.steps * problem.width(),
        .length = problem.width(),
        .outputs = operands.output,
        .row_outputs = problem.head,
    };
    for_each_index(plan.target.is_gpu(), stream, problem.batch * problem.head, apply);
  }
}

}  // namespace assay::kernels::lstm
