// An operator that changes as the environment variable DRIFT says, as if its code had been edited after its golden.
#include <cstdlib>

#include "assay/harness/spec/registry.hpp"

namespace assay::variants::of_drifting {
namespace {

Spec make_spec() {
  const char* setting = std::getenv("DRIFT");
  const std::string drift = setting == nullptr ? "" : setting;
  const double factor = drift == "reference" ? 1.001 : (drift == "rounding" ? 1 + 1e-9 : 1);
  const auto problem = [factor](const Params&) {
    return Problem{
        .inputs = {{.name = "x", .shape = {200}}},
        .outputs = {{.name = "y", .shape = {200}}},
        .reference = [factor](const Tensors& inputs) { return Tensors{inputs[0].sin() * factor}; },
    };
  };
  Spec spec{.name = "drifting",
            .precisions = {Precision::kFp32},
            .problem = problem,
            .cases = {{.name = "only"}, {.name = "large", .size = Size::kLarge}}};
  spec.candidates = {
      {.name = "sine", .run = [](Call& call) { call.outputs = {call.inputs[0].sin()}; }, .on_cpu = true}};
  if (drift == "inputs") {
    spec.family(kNormalFamily).activations = Distribution::normal(0, 2);
  }
  return spec;
}

const Registration kRegistration(make_spec);

}  // namespace
}  // namespace assay::variants::of_drifting
