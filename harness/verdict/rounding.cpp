#include "assay/harness/verdict/rounding.hpp"

#include "assay/harness/base/diagnosis.hpp"

namespace assay {
namespace {

/// Of each of the values with the next one.
double serial_correlation(const at::Tensor& values) {
  return ((values.slice(0, 1) * values.slice(0, 0, -1)).sum() / values.square().sum()).item<double>();
}

/// A term that a row's sum lacks shifts or scales the whole row. Each element is rounded by itself.
bool neighbours_err_alike(const at::Tensor& output, const Expected& expected) {
  constexpr int64_t kComparedElements = int64_t{1} << 20;
  // Rounded operands of one sign make the errors in a product's row somewhat alike too.
  constexpr double kMaxCorrelation = 0.7;
  if (expected.positions.defined()) {
    return false;
  }
  const auto start_of = [&](const at::Tensor& tensor) {
    return tensor.detach().flatten().slice(0, 0, kComparedElements).to(at::kCPU, at::kDouble);
  };
  const at::Tensor truth = start_of(expected.truth);
  const at::Tensor signs = (start_of(output) - truth).nan_to_num_(0, 0, 0).sign_();
  return serial_correlation(signs) > kMaxCorrelation || serial_correlation(signs * truth.sign()) > kMaxCorrelation;
}

}  // namespace

bool looks_like_rounding(const at::Tensor& output, const Expected& expected, const Verdict& failed,
                         const Verdict& passed, Precision looser) {
  constexpr double kLeastRmsRatio = 0.1;
  constexpr double kMaxConcentration = 4;
  constexpr double kMaxBiasShare = 0.5;
  // Half has the fraction bits of TF32, so the size of the errors cannot tell the two apart.
  if (looser == Precision::kFp16 && !output.to(at::kHalf).to(output.scalar_type()).equal(output)) {
    return false;
  }
  return passed.rms_ratio >= kLeastRmsRatio && passed.rms_ratio <= kPrecisionMargin &&
         passed.ratio <= kMaxConcentration * std::max(passed.rms_ratio, 1.0) && passed.bias_share <= kMaxBiasShare &&
         is_spread_out(failed.location) && !neighbours_err_alike(output, expected);
}

}  // namespace assay
