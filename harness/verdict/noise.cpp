// The noise: how far shaken runs and a float32 run stray from the truth.
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>

#include <limits>
#include <map>

#include "assay/harness/base/progress.hpp"
#include "assay/harness/verdict/plain_arithmetic.hpp"
#include "assay/harness/verdict/runs.hpp"

namespace assay::detail {
namespace {

/// A second look makes this many times the runs, with disturbances this many times as large. They reach a jump that
/// an honest kernel may meet by chance, and that the usual runs have missed.
constexpr int kThoroughRuns = 4;
constexpr double kThoroughGain = 4;

/// The fewer the outputs, the less a slice averages out a lucky run, and the more runs it takes.
int shaken_run_count(const Problem& problem) {
  int64_t outputs = 0;
  for (const Output& output : problem.outputs) {
    outputs += element_count(output.shape);
  }
  // Gradients cost three times the work, and get a second look before they fail.
  if (outputs >= (std::ranges::any_of(problem.outputs, &Output::is_gradient) ? 1 << 16 : 1 << 20)) {
    return 3;
  }
  return outputs >= 64 ? 6 : 12;
}

/// The reference's result with NaN in each infinity's place, or nothing if the inputs hold no infinity.
Tensors run_with_nan_for_infinity(const Problem& problem, const Tensors& inputs) {
  const auto has_infinity = [](const at::Tensor& input) {
    return input.element_size() > 1 && input.isinf().any().item<bool>();
  };
  if (std::ranges::none_of(inputs, has_infinity)) {
    return {};
  }
  const Tensors replaced = widened(inputs, at::kDouble);
  for (const at::Tensor& input : replaced) {
    if (input.is_floating_point()) {
      input.masked_fill_(input.isinf(), std::numeric_limits<double>::quiet_NaN());
    }
  }
  return problem.reference(replaced);
}

/// The noise of one output, gathered run by run.
class NoiseEstimate {
 public:
  explicit NoiseEstimate(Expected& output) : output_(output), squares_(at::zeros_like(output.truth)) {}

  void add_shaken(const at::Tensor& result, Precision format, double gain) {
    output_.traits.format = std::max(output_.traits.format, format);
    const at::Tensor difference = result.to(at::kDouble).sub(output_.truth);
    // For a gradient, a second look's runs count too: a few alone often underrate a bias that all elements share.
    if ((gain == 1 || output_.traits.is_gradient) && stores_halves(format)) {
      products_.push_back((difference * output_.truth).nan_to_num_(0, 0, 0).sum() / gain);
    }
    const at::Tensor error = size_of(difference);
    squares_.addcmul_(error, error, 1 / (gain * gain));
    ++runs_;
  }

  /// The noise is the largest of the rms errors of the series of runs.
  void end_series(bool may_overflow) {
    const at::Tensor rms = squares_.div_(std::exchange(runs_, 0)).sqrt_();
    stray_ = stray_.defined() ? stray_.maximum(may_overflow ? rms.nan_to_num(0, 0) : rms) : rms;
    squares_ = at::Tensor();
  }

  void begin_series() { squares_ = at::zeros_like(output_.truth); }

  void finish(const at::Tensor& float32_result, BiasSums& bias) {
    const at::Tensor& truth = output_.truth;
    const at::Tensor stray = stray_.clamp_min_(size_of(float32_result.to(at::kDouble, false, true).sub_(truth)));
    output_.noise.copy_(stray.add_(truth.abs(), kFloat32Unit)
                            .add_(std::numeric_limits<float>::min())
                            .masked_fill_(truth.isfinite().logical_not_(), 0));
    if (products_.empty()) {
      return;
    }
    products_.push_back(truth.square().nan_to_num_(0, 0, 0).sum());
    const at::Tensor sums = at::stack(products_).cpu();
    const auto* sum = sums.const_data_ptr<double>();
    bias.products.resize(products_.size() - 1);
    std::transform(sum, sum + bias.products.size(), bias.products.begin(), bias.products.begin(), std::plus());
    bias.truth_squares += sum[bias.products.size()];
  }

 private:
  /// In place. Infinite where an honest run overflowed although the truth is finite: no check is possible there.
  [[nodiscard]] at::Tensor size_of(const at::Tensor& difference) const {
    const at::Tensor error = difference.abs_().nan_to_num_(HUGE_VAL, HUGE_VAL);
    const at::Tensor& lenient = output_.may_be_nonfinite;
    return lenient.defined() ? error.masked_fill_(lenient & error.isinf(), 0) : error;
  }

  Expected& output_;
  at::Tensor squares_;
  int runs_ = 0;
  at::Tensor stray_;
  Tensors products_;
};

}  // namespace

void find_noise(const Runs& runs, std::vector<Expected>& expected, std::vector<BiasSums>& biases) {
  Tensors with_nan = run_with_nan_for_infinity(runs.problem, runs.inputs);
  std::map<size_t, NoiseEstimate> estimates;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!expected[i].is_exact()) {
      expected[i].may_be_nonfinite = with_nan.empty() ? at::Tensor() : with_nan[i].isfinite().logical_not_();
      estimates.try_emplace(i, expected[i]);
    }
  }
  with_nan.clear();
  int number = 0;
  const auto run_series = [&](int count, double gain) {
    for (const int end = number + count; number < end; ++number) {
      report_progress(concat("deriving the tolerance, from sample ", runs.key, " on"));
      const ShakenResults shaken = shaken_run(runs, number, {.gain = gain});
      for (auto& [i, estimate] : estimates) {
        estimate.add_shaken(shaken.outputs[i], shaken.formats[i], gain);
      }
    }
    for (auto& [i, estimate] : estimates) {
      estimate.end_series(/*may_overflow=*/gain != 1);
    }
  };
  run_series(shaken_run_count(runs.problem), 1);
  if (runs.effort == Effort::kThorough) {
    for (auto& [i, estimate] : estimates) {
      estimate.begin_series();
    }
    run_series(kThoroughRuns * shaken_run_count(runs.problem), kThoroughGain);
  }
  const Tensors in_float32 = run_in_float32(runs.problem.reference, widened(runs.inputs, at::kFloat));
  for (auto& [i, estimate] : estimates) {
    estimate.finish(in_float32[i], biases[i]);
  }
}

}  // namespace assay::detail
