#include "assay/harness/verdict/truth.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros_like.h>

#include <limits>

#include "assay/harness/base/progress.hpp"
#include "assay/harness/verdict/plain_arithmetic.hpp"
#include "assay/harness/verdict/shake.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A run of samples along the batch axes. A problem that cannot be split is one piece that selects everything.
struct Samples {
  int64_t first = 0;
  int64_t count = -1;

  [[nodiscard]] at::Tensor of(const at::Tensor& tensor, int axis) const {
    return count < 0 || axis == kNoAxis ? tensor : tensor.narrow(axis, first, count);
  }
};

std::vector<Samples> split(const Problem& problem) {
  constexpr double kPieceBytes = 0x1p27;
  Problem shared;
  std::ranges::copy_if(problem.inputs, std::back_inserter(shared.inputs),
                       [](const Input& input) { return input.batch_axis == kNoAxis; });
  const double bytes = problem.tensor_bytes() - shared.tensor_bytes() + sizeof(float) * problem.scratch_elements;
  // Every piece copies and shakes all the weights, so one that is smaller than they are saves little and costs time.
  const double piece_bytes = std::max(kPieceBytes, shared.tensor_bytes());
  const auto has_batch = [](const Output& output) { return output.batch_axis != kNoAxis; };
  if (bytes <= piece_bytes || !std::ranges::all_of(problem.outputs, has_batch)) {
    return {Samples{}};
  }
  const int64_t batch = problem.outputs[0].shape[problem.outputs[0].batch_axis];
  const int64_t step = std::max<int64_t>(static_cast<int64_t>(static_cast<double>(batch) * piece_bytes / bytes), 1);
  std::vector<Samples> pieces;
  for (int64_t first = 0; first < batch; first += step) {
    pieces.push_back({.first = first, .count = std::min(step, batch - first)});
  }
  return pieces;
}

/// Copies, so that a reference may work in place.
Tensors widened(const Tensors& inputs, at::ScalarType dtype) {
  Tensors copies;
  for (const at::Tensor& input : inputs) {
    copies.push_back(input.to(input.is_floating_point() ? dtype : input.scalar_type(), /*non_blocking=*/false,
                              /*copy=*/true, at::MemoryFormat::Contiguous));
  }
  return copies;
}

/// The format that a tensor of this type is held in at this precision.
Precision storage_format(at::ScalarType dtype, Precision precision) {
  const Precision own =
      dtype == at::kBFloat16 ? Precision::kBf16 : (dtype == at::kHalf ? Precision::kFp16 : Precision::kFp32);
  return std::max(own, stores_halves(precision) ? precision : Precision::kFp32);
}

Tensors shaken_run(const Problem& problem, const Tensors& inputs, Precision precision, uint64_t key) {
  Shaker shaker(precision, key);
  Tensors shaken;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Role role = problem.inputs[i].role;
    if (!inputs[i].is_floating_point() || role == Role::kMask || role == Role::kFixed) {
      shaken.push_back(widened({inputs[i]}, at::kDouble)[0]);
    } else {
      // An input that already has 16 bits loses nothing by being stored in them.
      const bool wide = inputs[i].element_size() > 2;
      shaken.push_back(
          shaker.shaken(inputs[i], kFloat32Unit, 0, wide ? storage_format(at::kFloat, precision) : Precision::kFp32));
    }
  }
  Tensors outputs = shaker.run(problem.reference, shaken);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Precision format = storage_format(problem.outputs[i].dtype, precision);
    if (outputs[i].is_floating_point() && format != Precision::kFp32) {
      outputs[i] = shaker.shaken(outputs[i], 0, 0, format);
    }
  }
  return outputs;
}

/// The fewer the outputs, the less a slice averages out a lucky run, and the more runs it takes.
int shaken_run_count(const Problem& problem) {
  int64_t outputs = 0;
  for (const Output& output : problem.outputs) {
    outputs += element_count(output.shape);
  }
  if (outputs >= (1 << 20)) {
    return 3;
  }
  return outputs >= 64 ? 6 : 12;
}

/// The reference's result with NaN in each infinity's place, or nothing if the inputs hold no infinity.
Tensors run_with_nan_for_infinity(const Problem& problem, const Tensors& inputs) {
  const auto has_infinity = [](const at::Tensor& input) { return input.isinf().any().item<bool>(); };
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
  NoiseEstimate(const at::Tensor& truth, at::Tensor may_be_nonfinite)
      : truth_(truth), may_be_nonfinite_(std::move(may_be_nonfinite)), squares_(at::zeros_like(truth)) {}

  void add_shaken(const at::Tensor& result) {
    squares_.add_(error_of(result).square_());
    ++runs_;
  }

  [[nodiscard]] at::Tensor finish(const at::Tensor& float32_result) const {
    const at::Tensor stray = squares_.div(runs_).sqrt_().maximum(error_of(float32_result));
    return stray.add_(truth_.abs(), kFloat32Unit)
        .add_(std::numeric_limits<float>::min())
        .masked_fill_(truth_.isfinite().logical_not_(), 0);
  }

 private:
  /// Infinite where an honest run overflowed although the truth is finite: no check is possible there.
  [[nodiscard]] at::Tensor error_of(const at::Tensor& result) const {
    const at::Tensor error = result.to(at::kDouble).sub(truth_).abs_().nan_to_num_(kInfinity, kInfinity);
    return may_be_nonfinite_.defined() ? error.masked_fill_(may_be_nonfinite_ & error.isinf(), 0) : error;
  }

  at::Tensor truth_;
  at::Tensor may_be_nonfinite_;
  at::Tensor squares_;
  int runs_ = 0;
};

void store_truth(const Problem& problem, const Samples& piece, const Tensors& truth, std::vector<Expected>& expected) {
  require(truth.size() == expected.size(), "the reference returns ", truth.size(),
          " outputs, but the problem declares ", expected.size());
  for (size_t i = 0; i < truth.size(); ++i) {
    const at::Tensor target = piece.of(expected[i].truth, problem.outputs[i].batch_axis);
    require(truth[i].sizes() == target.sizes(), "the reference gives '", expected[i].name, "' the shape ",
            format_shape(truth[i].sizes()), ", but the problem declares ", format_shape(target.sizes()));
    require(!target.is_floating_point() || truth[i].scalar_type() == at::kDouble, "the reference returns '",
            expected[i].name, "' as ", dtype_name(truth[i].scalar_type()),
            " for float64 inputs; it must keep their type");
    target.copy_(truth[i]);
  }
}

void store_noise(const Problem& problem, const Samples& piece, const Tensors& inputs, Precision precision,
                 std::vector<Expected>& expected) {
  const Tensors with_nan = run_with_nan_for_infinity(problem, inputs);
  std::vector<std::pair<size_t, NoiseEstimate>> estimates;
  for (size_t i = 0; i < expected.size(); ++i) {
    Expected& output = expected[i];
    if (output.is_exact()) {
      continue;
    }
    const int axis = problem.outputs[i].batch_axis;
    at::Tensor lenient;
    if (!with_nan.empty()) {
      if (!output.may_be_nonfinite.defined()) {
        output.may_be_nonfinite = at::zeros_like(output.truth, at::kBool);
      }
      lenient = piece.of(output.may_be_nonfinite, axis).copy_(with_nan[i].isfinite().logical_not_());
    }
    estimates.emplace_back(i, NoiseEstimate(piece.of(output.truth, axis), lenient));
  }
  for (int run = 0; run < shaken_run_count(problem); ++run) {
    report_progress(concat("deriving the tolerance, from sample ", piece.first, " on"));
    const Tensors shaken = shaken_run(problem, inputs, precision, random_bits(piece.first, run));
    for (auto& [i, estimate] : estimates) {
      estimate.add_shaken(shaken[i]);
    }
  }
  const Tensors in_float32 = run_in_float32(problem.reference, widened(inputs, at::kFloat));
  for (const auto& [i, estimate] : estimates) {
    piece.of(expected[i].noise, problem.outputs[i].batch_axis).copy_(estimate.finish(in_float32[i]));
  }
}

}  // namespace

std::vector<Expected> compute_expected(const Problem& given, const Tensors& inputs, Precision precision,
                                       bool integral) {
  Problem problem = given;
  if (given.frugal_reference) {
    problem.reference = given.frugal_reference;
  }
  require(!inputs.empty() && inputs.size() == problem.inputs.size(), "the problem declares ", problem.inputs.size(),
          " inputs, but ", inputs.size(), " are given");
  const PlainArithmetic plain;
  const auto on_device = at::device(inputs[0].device());
  std::vector<Expected> expected;
  for (const Output& output : problem.outputs) {
    const bool floating = at::isFloatingType(output.dtype);
    const bool exact = !floating || precision == Precision::kExact || (integral && output.sums_products);
    expected.push_back({
        .name = output.name,
        .shape = output.shape,
        .dtype = output.dtype,
        .truth = at::empty(output.shape, on_device.dtype(floating ? at::kDouble : at::kLong)),
        .noise = exact ? at::Tensor() : at::empty(output.shape, on_device.dtype(at::kFloat)),
    });
  }

  for (const Samples& piece : split(problem)) {
    report_progress(concat("computing the truth, from sample ", piece.first, " on"));
    Tensors part;
    for (size_t i = 0; i < inputs.size(); ++i) {
      part.push_back(piece.of(inputs[i], problem.inputs[i].batch_axis));
    }
    store_truth(problem, piece, problem.reference(widened(part, at::kDouble)), expected);
    if (!std::ranges::all_of(expected, &Expected::is_exact)) {
      store_noise(problem, piece, part, precision, expected);
    }
  }
  return expected;
}

}  // namespace assay
