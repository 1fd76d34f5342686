#include "assay/harness/verdict/verdict.hpp"

#include "assay/harness/verdict/gather.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

Verdict refusal(std::string output, Breach breach, std::string reason) {
  return {.output = std::move(output), .grade = Grade::kFail, .reason = std::move(reason), .breach = breach};
}

}  // namespace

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
  if (sampled) {
    subject.position_of = [&expected](int64_t sample) { return expected.positions[sample].item<int64_t>(); };
  }
  return decide(gather_statistics(values.detach(), expected, rule, device), subject, rule);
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
  return verdicts;
}

}  // namespace assay
