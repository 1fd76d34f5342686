// The tuned paths, layer by layer: one GEMM gives the input's share of the gates at all steps, and then a
// recurrence adds that of the state. The GEMM has read a layer's input before the recurrence writes its output, so
// one sequence serves all layers. The workspace holds the gates, and with a head also that sequence and a cell state.
#include "assay/kernels/common/projection.hpp"
#include "assay/kernels/lstm/paths.hpp"
#include "assay/kernels/lstm/recurrence.cuh"

namespace assay::kernels::lstm {
namespace {

class Layers {
 public:
  Layers(const Plan& plan, const Operands& operands, cudaStream_t stream)
      : plan_(plan),
        problem_(plan.problem),
        operands_(operands),
        stream_(stream),
        gates_(static_cast<float*>(operands.workspace)),
        sequence_(has_head() ? gates_ + kGates * sequence_floats(problem_) : operands.output) {}

  void run() const {
    for (int64_t layer = 0; layer < problem_.layers; ++layer) {
      project(input_side(layer), plan_.target, stream_);
      (plan_.path == Path::kCluster ? run_in_clusters : run_stepwise)(state_side(layer), plan_.target, stream_);
    }
    if (has_head()) {
      const int64_t width = problem_.width();
      const Projection head{operands_.head,         problem_.batch,   sequence_ + (problem_.steps - 1) * width,
                            problem_.steps * width, operands_.output, problem_.head};
      project({.each = {head},
               .row_inputs = static_cast<int>(width),
               .row_outputs = static_cast<int>(problem_.head),
               .accuracy = problem_.accuracy},
              plan_.target, stream_);
    }
  }

 private:
  [[nodiscard]] bool has_head() const { return problem_.head > 0; }

  /// A head reads the last step, which is the first that the last layer takes in reverse.
  [[nodiscard]] bool takes_one_step(int64_t layer, int64_t direction) const {
    return has_head() && layer == problem_.layers - 1 && direction == 1;
  }

  [[nodiscard]] Projections input_side(int64_t layer) const {
    const int64_t features = problem_.features_of(layer);
    const int64_t all_gates = kGates * problem_.width();
    Projections projections{
        .count = static_cast<int>(problem_.directions()),
        .row_inputs = static_cast<int>(features),
        .row_outputs = static_cast<int>(kGates * problem_.hidden),
        .accuracy = problem_.accuracy,
        .overlaps = layer > 0,
    };
    for (int64_t direction = 0; direction < problem_.directions(); ++direction) {
      const int64_t stride = takes_one_step(layer, direction) ? problem_.steps : 1;
      projections.each[direction] = {
          .linear = operands_.cells[layer * problem_.directions() + direction].input,
          .rows = problem_.batch * problem_.steps / stride,
          .inputs = (layer == 0 ? operands_.input : sequence_) + (stride - 1) * features,
          .input_pitch = stride * features,
          .outputs = gates_ + (stride - 1) * all_gates + direction * kGates * problem_.hidden,
          .output_pitch = stride * all_gates,
      };
    }
    return projections;
  }

  [[nodiscard]] Layer state_side(int64_t layer) const {
    const int64_t width = problem_.width();
    const int64_t cell_floats = problem_.batch * problem_.hidden;
    Layer result{
        .directions = static_cast<int>(problem_.directions()),
        .batch = static_cast<int>(problem_.batch),
        .hidden = static_cast<int>(problem_.hidden),
        .sample_pitch = problem_.steps * width,
        .accuracy = problem_.accuracy,
    };
    for (int64_t direction = 0; direction < problem_.directions(); ++direction) {
      const int64_t cell = layer * problem_.directions() + direction;
      const auto of_cell = [&](auto* states) { return states ? states + cell * cell_floats : nullptr; };
      const int64_t start = direction * ((problem_.steps - 1) * width + problem_.hidden);
      result.sweeps[direction] = {
          .recurrent = operands_.cells[cell].recurrent,
          .steps = takes_one_step(layer, direction) ? 1 : static_cast<int>(problem_.steps),
          .step_pitch = direction == 0 ? width : -width,
          .gates = gates_ + kGates * start,
          .output = sequence_ + start,
          .h0 = of_cell(operands_.h0),
          .c0 = of_cell(operands_.c0),
          .h_n = has_head() ? nullptr : of_cell(operands_.h_n),
          .c_n = has_head() ? sequence_ + sequence_floats(problem_) + direction * cell_floats : of_cell(operands_.c_n),
      };
    }
    return result;
  }

  const Plan& plan_;
  const Problem& problem_;
  const Operands& operands_;
  cudaStream_t stream_;
  float* gates_;
  float* sequence_;
};

}  // namespace

bool can_run_layers(const Problem& problem, const Target& target) {
  constexpr int64_t kMaxStates = int64_t{1} << 30;
  return state_floats(problem) <= kMaxStates &&
         can_project(target, problem.batch * problem.steps, std::max(problem.features, problem.width()),
                     std::max(kGates * problem.hidden, problem.head));
}

int64_t layers_workspace_bytes(const Problem& problem) {
  const int64_t for_head = problem.head > 0 ? sequence_floats(problem) + state_floats(problem) : 0;
  return (kGates * sequence_floats(problem) + for_head) * int64_t{sizeof(float)};
}

void run_layers(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  Layers(plan, operands, stream).run();
}

}  // namespace assay::kernels::lstm
