// The guards around a Python function.
#include "assay/harness/guards/guards.hpp"

#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "assay/kernels/common/error.hpp"
#include "assay/python/bridge/callback.hpp"

namespace assay::bridge {
namespace {

/// The first outputs, and what each guard that failed found. The acceptor answers with one boolean tensor.
std::tuple<Tensors, c10::Dict<std::string, std::string>> guard(int64_t launch, int64_t acceptor, const Tensors& inputs,
                                                               const c10::List<bool>& is_fixed, at::Device device,
                                                               bool on_default_stream) {
  Problem problem;
  for (size_t i = 0; i < inputs.size(); ++i) {
    problem.inputs.push_back(describe_input(concat(i), inputs[i]));
    problem.inputs[i].role = is_fixed.get(i) ? Role::kFixed : Role::kActivation;
  }
  // The module allocates its own outputs, and in this mode LibTorch fills new tensors with NaN.
  at::Context& context = at::globalContext();
  const auto restore = c10::make_scope_exit(
      [&context, on = context.deterministicAlgorithms(), warn = context.deterministicAlgorithmsWarnOnly()] {
        context.setDeterministicAlgorithms(on, warn);
      });
  context.setDeterministicAlgorithms(true, /*warn_only=*/true);

  const Candidate candidate{.name = "submission",
                            .run = [launch](Call& call) { call.outputs = python_function(launch)(call.inputs); },
                            .uses_atomics = true};
  const Trial trial{.problem = problem,
                    .candidate = candidate,
                    .inputs = inputs,
                    .device = device,
                    .on_default_stream = on_default_stream,
                    .capturable = false};
  const GuardedRun run = run_guarded(
      trial, [acceptor](const Tensors& outputs) { return python_function(acceptor)(outputs)[0].item<bool>(); });
  c10::Dict<std::string, std::string> findings;
  for (const GuardResult& result : run.guards) {
    if (result.state == GuardState::kFailed) {
      findings.insert(result.name, result.detail);
    }
  }
  return {run.outputs, findings};
}

TORCH_LIBRARY_FRAGMENT(assay_harness, library) {  // NOLINT: LibTorch's registration macro
  library.def("guard", &guard);
}

}  // namespace
}  // namespace assay::bridge
