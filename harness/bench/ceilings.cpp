#include "assay/harness/bench/ceilings.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <c10/util/ScopeExit.h>

#include "assay/harness/base/progress.hpp"
#include "assay/harness/bench/tf32_scope.hpp"
#include "assay/harness/bench/timer.hpp"
#include "assay/harness/core/device.hpp"

namespace assay {
namespace {

double least_seconds(at::Device device, const std::function<void()>& work) {
  constexpr Sampling kFewRounds{.least_rounds = 5, .most_rounds = 5};
  return std::ranges::min(time_interleaved({{.work = work}}, kFewRounds, device)[0]);
}

double gb_per_s(at::Device device) {
  const int64_t floats = int64_t{1} << (device.is_cuda() ? 28 : 24);
  const at::Tensor from = at::empty({floats}, device).fill_(1);
  const at::Tensor to = at::empty({floats}, device);
  return 2e-9 * static_cast<double>(from.nbytes()) / least_seconds(device, [&] { to.copy_(from); });
}

double tflop_per_s(at::Device device, Precision precision) {
  const int64_t size = device.is_cuda() ? 8192 : 512;
  const Tf32Scope tf32(precision);
  const auto options = at::device(device).dtype(precision == Precision::kFp16 ? at::kHalf : at::kFloat);
  // Random, since constant operands draw less power, and so run at a higher clock than real ones.
  const at::Tensor factor = at::empty({size, size}, options).uniform_(-1, 1);
  at::Tensor product = at::empty({size, size}, options);
  return 2e-12 * static_cast<double>(size * size * size) /
         least_seconds(device, [&] { at::mm_out(product, factor, factor.t()); });
}

}  // namespace

std::map<std::string, double> measure_ceilings(at::Device device) {
  const WorkStreamScope scope(device);
  begin_progress("measuring the ceilings");
  const auto clear = c10::make_scope_exit(clear_progress);
  try {
    std::map<std::string, double> ceilings{{"gb_per_s", gb_per_s(device)}};
    for (const Precision precision : {Precision::kFp32, Precision::kTf32, Precision::kFp16}) {
      if (precision == Precision::kFp32 || device.is_cuda()) {
        ceilings[name_of(precision) + "_tflop_per_s"] = tflop_per_s(device, precision);
      }
    }
    return ceilings;
  } catch (const c10::OutOfMemoryError&) {
    return {};
  }
}

}  // namespace assay
