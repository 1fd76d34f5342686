#include "assay/harness/checks/examine.hpp"

#include <c10/core/DeviceGuard.h>
#include <c10/core/GradMode.h>

#include "assay/harness/core/device.hpp"
#include "assay/harness/verdict/truth.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

Problem problem_of(const Reference& reference, const Tensors& inputs, const ExamineOptions& options) {
  Problem problem{.reference = reference};
  for (const at::Tensor& input : inputs) {
    problem.inputs.push_back(describe_input(concat(problem.inputs.size()), input));
  }
  for (const at::Tensor& output : reference(copy_to(inputs, inputs[0].device()))) {
    require(output.defined(), "the reference returns an undefined tensor");
    problem.outputs.push_back({concat("output ", problem.outputs.size()), output.sizes().vec(), output.scalar_type()});
  }
  require(options.in_place.size() <= problem.outputs.size(), "in_place names ", options.in_place.size(),
          " outputs, but the reference returns ", problem.outputs.size());
  for (size_t i = 0; i < options.in_place.size(); ++i) {
    problem.outputs[i].in_place_of = options.in_place[i];
  }
  problem.validate("examine");
  return problem;
}

Outcome examine_or_throw(const Reference& reference, const Candidate& candidate, const Tensors& given,
                         const ExamineOptions& options) {
  const auto is_usable = [&](const at::Tensor& input) {
    return input.defined() && input.device() == given[0].device();
  };
  require(!given.empty() && std::ranges::all_of(given, is_usable),
          "the inputs must be one or more tensors on one device");
  const at::Device device = given[0].device();
  const c10::DeviceGuard guard(device);
  const WorkStreamScope scope(device);
  const c10::NoGradGuard no_grad;
  const Problem problem = problem_of(reference, given, options);
  const Tensors inputs = copy_to(given, device);
  const Trial trial{
      .problem = problem, .candidate = candidate, .inputs = inputs, .precision = options.precision, .device = device};
  // An explicit tolerance needs no noise, and the exact precision derives none.
  const auto expected_at = [&](Precision precision) {
    return compute_expected(problem, inputs, options.tolerance ? Precision::kExact : precision);
  };
  return run_pipeline({.expected_at = expected_at,
                       .launch = launch_here(trial),
                       .rule = {options.precision, options.signed_normal, options.tolerance}});
}

}  // namespace

Outcome examine(const Reference& reference, const std::function<void(Call&)>& launch, const Tensors& inputs,
                const ExamineOptions& options) {
  const Candidate candidate{
      .name = "the launch",
      .run = launch,
      .route = [&options](const Call&) { return Route{.workspace_bytes = options.workspace_bytes}; },
      .uses_atomics = options.uses_atomics,
      .synchronizes = options.synchronizes,
  };
  try {
    return examine_or_throw(reference, candidate, inputs, options);
  } catch (const std::exception& error) {
    return {.status = Status::kUnusable, .report = "the check could not be made: " + message_of(error)};
  }
}

}  // namespace assay
