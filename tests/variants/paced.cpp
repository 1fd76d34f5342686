// An operator whose candidate takes as many microseconds as the environment variable PACE_US says, for the speed gate.
#include <cstdlib>

#include "assay/harness/core/device.hpp"
#include "assay/harness/spec/registry.hpp"
#include "assay/tests/variants/gpu_kernels.hpp"

namespace assay::variants {
namespace {

void wait_on(at::Device device, std::chrono::microseconds pace) {
  if (device.is_cuda()) {
    launch_wait(pace, queue_of(device).stream);
    return;
  }
  for (const auto end = std::chrono::steady_clock::now() + pace; std::chrono::steady_clock::now() < end;) {
  }
}

Spec make_spec() {
  const auto problem = [](const Params&) {
    return Problem{.inputs = {{.name = "x", .shape = {8}}},
                   .outputs = {{.name = "y", .shape = {8}}},
                   .reference = [](const Tensors& inputs) { return Tensors{-inputs[0]}; }};
  };
  const auto run = [](Call& call) {
    const char* setting = std::getenv("PACE_US");
    wait_on(call.device, std::chrono::microseconds(setting == nullptr ? 0 : std::strtol(setting, nullptr, 10)));
    call.outputs = {-call.inputs[0]};
  };
  const auto steady = [](const Params&, const Tensors& inputs) -> std::function<Tensors()> {
    return [x = inputs[0]] {
      wait_on(x.device(), std::chrono::microseconds(2000));
      return Tensors{-x};
    };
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
}  // namespace assay::variants
