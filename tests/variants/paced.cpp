// An operator whose candidate takes as many microseconds as the environment variable PACE_US says, for the speed gate.
#include <cstdlib>

#include "assay/harness/core/device.hpp"
#include "assay/harness/spec/registry.hpp"
#include "assay/tests/variants/gpu_kernels.hpp"

namespace assay::variants::of_paced {
namespace {

Tensors negate_in(std::chrono::microseconds pace, const at::Tensor& x) {
  if (x.is_cuda()) {
    launch_wait(pace, queue_of(x.device()).stream);
    return {-x};
  }
  // The negation is part of the pace, since a shared CPU makes its time vary by tens of microseconds.
  const auto end = std::chrono::steady_clock::now() + pace;
  Tensors outputs{-x};
  while (std::chrono::steady_clock::now() < end) {
  }
  return outputs;
}

Spec make_spec() {
  const auto problem = [](const Params&) {
    return Problem{.inputs = {{.name = "x", .shape = {8}}},
                   .outputs = {{.name = "y", .shape = {8}}},
                   .reference = [](const Tensors& inputs) { return Tensors{-inputs[0]}; }};
  };
  const auto run = [](Call& call) {
    const char* setting = std::getenv("PACE_US");
    const std::chrono::microseconds pace(setting == nullptr ? 0 : std::strtol(setting, nullptr, 10));
    call.outputs = negate_in(pace, call.inputs[0]);
  };
  const auto steady = [](const Params&, const Tensors& inputs) -> std::function<Tensors()> {
    return [x = inputs[0]] { return negate_in(std::chrono::microseconds(2000), x); };
  };
  return {.name = "paced",
          .precisions = {Precision::kExact},
          .problem = problem,
          .cases = {{.name = "only", .benchmark = true}},
          .candidates = {{.name = "assay", .run = run, .on_cpu = true}},
          .baselines = {{.name = kEager, .prepare = steady, .on_cpu = true}}};
}

const Registration kRegistration(make_spec);

}  // namespace
}  // namespace assay::variants::of_paced
