// The slack: where an output jumps within reach of the inputs, and how far.
#include <ATen/ops/zeros_like.h>

#include "assay/harness/verdict/runs.hpp"

namespace assay::detail {
namespace {

/// Runs come in pairs that err to opposite sides.
struct PairCount {
  int least;
  int most;
};

/// Gives the outputs of run `number`, to the side of the sign.
using Probe = std::function<Tensors(int number, double sign)>;

/// For each of the outputs: how far the probes have seen each element jump. Infinite throughout if the last pair still
/// found new jumps, as among many equal values, since then a right result may hold one that was never seen. For the
/// same reason, if jumps still widened after the first pairs, each counts as the largest.
Tensors find_jumps(const std::vector<Expected>& expected, const std::vector<size_t>& outputs, const Probe& probe,
                   PairCount pairs) {
  Tensors jumps(outputs.size());
  std::vector<int64_t> counts(outputs.size());
  std::vector<bool> grew(outputs.size(), true);
  std::vector<bool> widened_late(outputs.size(), false);
  const bool is_search = pairs.least < pairs.most;
  for (int pair = 0; pair < pairs.most && (pair < pairs.least || std::ranges::count(grew, true) > 0); ++pair) {
    for (const double sign : {1, -1}) {
      const Tensors results = probe(pair, sign);
      for (size_t k = 0; k < outputs.size(); ++k) {
        const Expected& output = expected[outputs[k]];
        const at::Tensor result = results[outputs[k]].to(at::kDouble);
        const at::Tensor jump = (result - output.truth).abs_().nan_to_num_(HUGE_VAL, HUGE_VAL).to(at::kFloat);
        jump.masked_fill_((result.isfinite() | output.truth.isfinite()).logical_not_(), 0);
        // A smooth change is far below the noise, and a jump is at least what the shaken runs saw of it.
        if (output.noise.defined()) {
          jump.masked_fill_(jump.le(output.noise / 4), 0);
        }
        if (is_search && pair >= 2 && !widened_late[k]) {
          widened_late[k] = jump.gt(jumps[k] * 1.5).any().item<bool>();
        }
        jumps[k] = jumps[k].defined() ? jumps[k].maximum(jump) : jump;
      }
    }
    for (size_t k = 0; k < outputs.size(); ++k) {
      const auto count = jumps[k].count_nonzero().item<int64_t>();
      grew[k] = count > std::exchange(counts[k], count);
    }
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (counts[k] == 0) {
      jumps[k] = at::Tensor();
    } else if (grew[k] && is_search) {
      jumps[k].fill_(HUGE_VAL);
    } else if (widened_late[k]) {
      jumps[k].masked_fill_(jumps[k].gt(0), jumps[k].max());
    }
  }
  return jumps;
}

std::vector<size_t> outputs_with(const Problem& problem, bool Output::* flag) {
  std::vector<size_t> found;
  for (size_t i = 0; i < problem.outputs.size(); ++i) {
    if (problem.outputs[i].*flag) {
      found.push_back(i);
    }
  }
  return found;
}

/// Moves the differentiated inputs by a hair's breadth, which takes each kink and tie to one of its sides.
void find_kinks(const Runs& runs, std::vector<Expected>& expected) {
  const Probe probe = [&runs](int number, double sign) {
    Shaker shaker(Precision::kFp32, derive_key(random_bits(runs.key, number), "kinks"), {.gain = sign});
    const Tensors moved = widened(runs.inputs, at::kDouble);
    for (size_t i = 0; i < moved.size(); ++i) {
      if (runs.problem.inputs[i].is_differentiated) {
        shaker.shake(moved[i], kHairsBreadth, kOffZero);
      }
    }
    return runs.problem.reference(moved);
  };
  const std::vector<size_t> outputs = outputs_with(runs.problem, &Output::is_gradient);
  if (outputs.empty()) {
    return;
  }
  const PairCount pairs = runs.effort == Effort::kThorough ? PairCount{12, 32} : PairCount{1, 16};
  const Tensors jumps = find_jumps(expected, outputs, probe, pairs);
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (Expected& output = expected[outputs[k]]; jumps[k].defined()) {
      // On top of the jump comes rounding: that of the elements which do not jump, and that of the value itself.
      const at::Tensor is_smooth = jumps[k].eq(0);
      const at::Tensor smooth_noise =
          output.noise.defined() ? (output.noise * is_smooth).nan_to_num_(0, 0).to(at::kDouble).square_().mean().sqrt_()
                                 : at::zeros_like(jumps[k]);
      const at::Tensor size = output.truth.abs().nan_to_num_(0, 0) + jumps[k];
      const double share =
          (stores_halves(output.traits.format) ? kPrecisionMargin : kMargin) * rounding_unit(output.traits.format);
      output.slack = (jumps[k] + share * size + kMargin * smooth_noise).masked_fill_(is_smooth, 0).to(at::kFloat);
    }
  }
}

/// Rounds every step by as much as the margin allows, which takes each value across any boundary within its reach.
void find_boundaries(const Runs& runs, std::vector<Expected>& expected) {
  const double margin = runs.precision > Precision::kFp32 ? kPrecisionMargin : kMargin;
  const Probe probe = [&](int number, double sign) {
    return shaken_run(runs, number, {.gain = sign * margin, .for_boundaries = true}).outputs;
  };
  const std::vector<size_t> outputs = outputs_with(runs.problem, &Output::is_rounded);
  if (outputs.empty()) {
    return;
  }
  const int pairs = runs.effort == Effort::kThorough ? 24 : 3;
  const Tensors jumps = find_jumps(expected, outputs, probe, {pairs, pairs});
  for (size_t k = 0; k < outputs.size(); ++k) {
    Expected& output = expected[outputs[k]];
    output.slack = jumps[k];
    // A whole number that jumps by more than a step is an index, and any of those that tie is as good.
    if (jumps[k].defined() && !output.truth.is_floating_point() && c10::elementSize(output.dtype) > 2) {
      output.slack.masked_fill_(jumps[k].gt(1), HUGE_VAL);
    }
  }
}

}  // namespace

void find_slack(const Runs& runs, std::vector<Expected>& expected) {
  find_kinks(runs, expected);
  find_boundaries(runs, expected);
}

}  // namespace assay::detail
