#include "assay/harness/verdict/verdict.hpp"

#include <ranges>

#include "assay/harness/verdict/gather.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

Verdict refusal(std::string output, Breach breach, std::string reason) {
  return {.output = std::move(output), .grade = Grade::kFail, .reason = std::move(reason), .breach = breach};
}

/// A scalar is its own element, whatever the index.
at::Tensor element_at(at::Tensor tensor, const Shape& index) {
  for (size_t axis = 0; tensor.dim() > 0; ++axis) {
    tensor = tensor[index[axis]];
  }
  return tensor.cpu();
}

}  // namespace

Precision storage_format(at::ScalarType dtype, Precision precision) {
  const Precision own =
      dtype == at::kBFloat16 ? Precision::kBf16 : (dtype == at::kHalf ? Precision::kFp16 : Precision::kFp32);
  return std::max(own, stores_halves(precision) ? precision : Precision::kFp32);
}

Verdict judge(const at::Tensor& actual, const Expected& expected, const Rule& rule, std::optional<at::Device> device) {
  if (!actual.defined()) {
    return refusal(expected.name, Breach::kUndefined, "the output is undefined");
  }
  if (actual.sizes() != at::IntArrayRef(expected.shape)) {
    return refusal(
        expected.name, Breach::kShape,
        concat("the shape is ", format_shape(actual.sizes()), ", but should be ", format_shape(expected.shape)));
  }
  if (actual.scalar_type() != expected.dtype) {
    return refusal(
        expected.name, Breach::kType,
        concat("the type is ", dtype_name(actual.scalar_type()), ", but should be ", dtype_name(expected.dtype)));
  }
  if (expected.truth.numel() == 0) {
    return {.output = expected.name};
  }
  const bool sampled = expected.positions.defined();
  const at::Tensor values = sampled ? actual.flatten().index_select(0, expected.positions.to(actual.device())) : actual;
  Subject subject{expected.name, expected.shape, !expected.truth.is_floating_point(), expected.is_exact()};
  subject.traits = expected.traits;
  subject.traits.format = std::max(subject.traits.format, storage_format(expected.dtype, rule.precision));
  if (sampled) {
    subject.position_of = [&expected](int64_t sample) { return expected.positions[sample].item<int64_t>(); };
  }
  Statistics statistics = gather_statistics(values.detach(), expected, rule, device);
  if (Element& worst = statistics.worst;
      subject.whole_numbers && !values.is_floating_point() && statistics.total.outliers > 0) {
    const at::Tensor truth = element_at(expected.truth, worst.index);
    // The truth is an int64, in which the upper half of uint64 is negative.
    worst.expected_digits = digits_of(expected.dtype == at::kUInt64 ? truth.to(at::kUInt64) : truth);
    worst.actual_digits = digits_of(element_at(values, worst.index));
  }
  return decide(statistics, subject, rule);
}

std::vector<Verdict> judge(const Tensors& actual, const std::vector<Expected>& expected, const Rule& rule,
                           std::optional<at::Device> device) {
  if (actual.size() != expected.size()) {
    const std::string reason = concat("there are ", actual.size(), ", but should be ", expected.size());
    return {refusal("outputs", Breach::kOutputCount, reason)};
  }
  std::vector<Verdict> verdicts;
  verdicts.reserve(actual.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    verdicts.push_back(judge(actual[i], expected[i], rule, device));
  }
  // A backward pass is one computation. Inputs that are beyond it, such as scores of 1e12, spoil all that it gives.
  const auto is_undecided_gradient = [&](size_t i) {
    return expected[i].traits.is_gradient && verdicts[i].grade == Grade::kInconclusive;
  };
  if (rule.extreme && std::ranges::any_of(std::views::iota(size_t{0}, verdicts.size()), is_undecided_gradient)) {
    for (size_t i = 0; i < verdicts.size(); ++i) {
      if (expected[i].traits.is_gradient && verdicts[i].worst) {
        verdicts[i] = {.output = expected[i].name,
                       .grade = Grade::kInconclusive,
                       .reason = "these inputs leave another gradient undecided"};
      }
    }
  }
  return verdicts;
}

}  // namespace assay
