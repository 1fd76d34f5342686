#include "assay/harness/verdict/verdict.hpp"

#include "assay/harness/verdict/statistics.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

std::string why_unlike(const at::Tensor& actual, const Expected& expected) {
  if (!actual.defined()) {
    return "the output is undefined";
  }
  if (actual.sizes() != at::IntArrayRef(expected.shape)) {
    return concat("the shape is ", format_shape(actual.sizes()), ", but should be ", format_shape(expected.shape));
  }
  if (actual.scalar_type() != expected.dtype) {
    return concat("the type is ", dtype_name(actual.scalar_type()), ", but should be ", dtype_name(expected.dtype));
  }
  return "";
}

}  // namespace

Verdict judge(const at::Tensor& actual, const Expected& expected, const Rule& rule) {
  Verdict verdict{.output = expected.name, .reason = why_unlike(actual, expected)};
  if (!verdict.reason.empty()) {
    verdict.grade = Grade::kFail;
    return verdict;
  }
  if (expected.truth.numel() == 0) {
    return verdict;
  }
  const bool sampled = expected.positions.defined();
  const at::Tensor values = sampled ? actual.flatten().index_select(0, expected.positions.to(actual.device())) : actual;
  Subject subject{expected.name, expected.shape, !expected.truth.is_floating_point(), expected.is_exact()};
  if (sampled) {
    subject.position_of = [&expected](int64_t sample) { return expected.positions[sample].item<int64_t>(); };
  }
  return decide(gather_statistics(values.detach().to(expected.truth.device()), expected, rule), subject, rule);
}

std::vector<Verdict> judge(const Tensors& actual, const std::vector<Expected>& expected, const Rule& rule) {
  if (actual.size() != expected.size()) {
    const std::string reason = concat("there are ", actual.size(), ", but should be ", expected.size());
    return {Verdict{.output = "outputs", .grade = Grade::kFail, .reason = reason}};
  }
  std::vector<Verdict> verdicts;
  verdicts.reserve(actual.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    verdicts.push_back(judge(actual[i], expected[i], rule));
  }
  return verdicts;
}

}  // namespace assay
