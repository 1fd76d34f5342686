// The guards around a Python function.
#include "assay/harness/guards/guards.hpp"

#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "assay/kernels/common/error.hpp"
#include "assay/python/bridge/callback.hpp"

namespace assay::bridge {
namespace {

/// The first outputs, and what each guard that failed found.
using Findings = std::tuple<Tensors, c10::Dict<std::string, std::string>>;

/// The acceptor answers with one boolean tensor.
Findings guard_problem(const Problem& problem, int64_t launch, int64_t acceptor, const Tensors& inputs,
                       at::Device device, bool on_default_stream) {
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

/// Integers that never fall, such as the offsets of ragged rows, are valid in no other order.
bool could_be_offsets(const at::Tensor& values) {
  if (!at::isIntegralType(values.scalar_type(), /*includeBool=*/false)) {
    return false;
  }
  return values.dim() == 0 || values.to(at::kLong).diff().ge(0).all().item<bool>();
}

Findings guard(int64_t launch, int64_t acceptor, const Tensors& inputs, const c10::List<bool>& is_fixed,
               at::Device device, bool on_default_stream) {
  Problem problem;
  for (size_t i = 0; i < inputs.size(); ++i) {
    problem.inputs.push_back(describe_input(concat(i), inputs[i]));
    problem.inputs[i].role = is_fixed.get(i) ? Role::kFixed : Role::kActivation;
    problem.inputs[i].keeps_values = could_be_offsets(inputs[i]);
  }
  return guard_problem(problem, launch, acceptor, inputs, device, on_default_stream);
}

/// On the caller's stream, for inputs that have names, and of which some may be written.
Findings guard_call(int64_t launch, int64_t acceptor, const Tensors& inputs, const std::vector<std::string>& names,
                    const c10::List<bool>& keeps_values, const c10::List<bool>& is_written) {
  Problem problem;
  for (size_t i = 0; i < inputs.size(); ++i) {
    problem.inputs.push_back(describe_input(names.at(i), inputs[i]));
    problem.inputs[i].keeps_values = keeps_values.get(i);
    if (is_written.get(i)) {
      problem.outputs.push_back({.name = names[i], .in_place_of = i});
    }
  }
  return guard_problem(problem, launch, acceptor, inputs, inputs.at(0).device(), /*on_default_stream=*/true);
}

TORCH_LIBRARY_FRAGMENT(assay_harness, library) {  // NOLINT: LibTorch's registration macro
  library.def("guard", &guard);
  library.def("guard_call", &guard_call);
}

}  // namespace
}  // namespace assay::bridge
