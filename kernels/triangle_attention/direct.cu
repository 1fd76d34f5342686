// The direct path: the norm, the projections, the attention and the output projection, one launch after the other.
// One thread, or one loop iteration on the CPU, attends for one query and head. To store no scores, it computes them
// twice: for their maximum, and for the weighted sum. The normalized pairs wait in the output.
#include "assay/kernels/common/for_each.cuh"
#include "assay/kernels/triangle_attention/paths.hpp"

namespace assay::kernels::triangle_attention {
namespace {

/// Tensors of `channels` values a pair in the workspace: queries, keys, values and the gated result.
constexpr int64_t kStages = 4;

struct Normalize {
  Problem problem;
  Operands operands;

  ASSAY_HOST_DEVICE void operator()(int64_t pair) const {
    const float* values = operands.pairs + pair * problem.channels;
    const auto count = static_cast<double>(problem.channels);
    double sum = 0;
    for (int64_t c = 0; c < problem.channels; ++c) {
      sum += values[c];
    }
    const double mean = sum / count;
    double squares = 0;
    for (int64_t c = 0; c < problem.channels; ++c) {
      squares += (values[c] - mean) * (values[c] - mean);
    }
    const double inverse_deviation = 1 / sqrt(squares / count + problem.epsilon);
    for (int64_t c = 0; c < problem.channels; ++c) {
      const auto normalized = static_cast<float>((values[c] - mean) * inverse_deviation);
      operands.output[pair * problem.channels + c] = normalized * operands.gain[c] + operands.shift[c];
    }
  }
};

struct Attend {
  Problem problem;
  Operands operands;
  const float* queries;
  const float* keys;
  const float* values;
  const float* biases;
  float* gated;

  ASSAY_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t width = problem.head_channels();
    const int64_t head = index % problem.heads;
    const int64_t j = index / problem.heads % problem.size;
    const int64_t i = index / problem.heads / problem.size % problem.size;
    const int64_t sample = index / problem.heads / problem.size / problem.size;
    const auto in_row = [&](int64_t column) {
      return pair_at(problem, sample, i, column) * problem.channels + head * width;
    };
    const float scale = 1 / sqrtf(static_cast<float>(width));
    const auto score = [&](int64_t k) {
      const bool by_row = problem.masking == Masking::kRowKey;
      if (is_masked(operands, pair_at(problem, sample, by_row ? i : j, k))) {
        return by_row ? kMaskedScore : -INFINITY;
      }
      return dot(queries + in_row(j), keys + in_row(k), width) * scale +
             biases[pair_at(problem, sample, j, k) * problem.heads + head];
    };

    float row_max = -INFINITY;
    for (int64_t k = 0; k < problem.size; ++k) {
      row_max = fmaxf(row_max, score(k));
    }
    float* acc = gated + in_row(j);
    for (int64_t c = 0; c < width; ++c) {
      acc[c] = 0;
    }
    float row_sum = 0;
    for (int64_t k = 0; k < problem.size; ++k) {
      const float weight = expf(score(k) - row_max);
      const float* value = values + in_row(k);
      row_sum += weight;
      for (int64_t c = 0; c < width; ++c) {
        acc[c] += weight * value[c];
      }
    }
    const float* normalized = operands.output + pair_at(problem, sample, i, j) * problem.channels;
    for (int64_t c = 0; c < width; ++c) {
      acc[c] = acc[c] / row_sum * sigmoid(operands.gate(head * width + c, normalized, problem.channels));
    }
  }
};

}  // namespace

int64_t direct_workspace_bytes(const Problem& problem) {
  return problem.pairs() * (kStages * problem.channels + problem.heads) * int64_t{sizeof(float)};
}

void run_direct(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  const Problem& problem = plan.problem;
  const bool gpu = plan.target.is_gpu();
  const auto stage = [&](int64_t which) {
    return static_cast<float*>(operands.workspace) + which * problem.pairs() * problem.channels;
  };
  const auto project = [&](const Linear& linear, const float* from, float* to, int64_t outputs) {
    for_each_index(gpu, stream, problem.pairs() * outputs,
                   ApplyLinear{linear, from, problem.channels, problem.channels, to, outputs});
    return to;
  };
  for_each_index(gpu, stream, problem.pairs(), Normalize{problem, operands});
  const Attend attend{
      .problem = problem,
      .operands = operands,
      .queries = project(operands.query, operands.output, stage(0), problem.channels),
      .keys = project(operands.key, operands.output, stage(1), problem.channels),
      .values = project(operands.value, operands.output, stage(2), problem.channels),
      .biases = project(operands.bias, operands.output, stage(kStages), problem.heads),
      .gated = stage(3),
  };
  for_each_index(gpu, stream, problem.pairs() * problem.heads, attend);
  project(operands.out, attend.gated, operands.output, problem.channels);
}

}  // namespace assay::kernels::triangle_attention
