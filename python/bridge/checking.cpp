// The harness's input families, truth, verdict and guards, for Python. Problems and findings cross as JSON.
#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <nlohmann/json.hpp>

#include "assay/harness/base/names.hpp"
#include "assay/harness/guards/guards.hpp"
#include "assay/harness/inputs/generate.hpp"
#include "assay/harness/verdict/truth.hpp"
#include "assay/python/bridge/callback.hpp"

namespace assay::bridge {
namespace {

using Json = nlohmann::json;
/// For each output: its truth, noise and may_be_nonfinite.
using FlatExpected = c10::List<std::optional<at::Tensor>>;

constexpr auto kRoles = names_of<Role>("role", {{Role::kActivation, "activation"},
                                                {Role::kState, "state"},
                                                {Role::kWeight, "weight"},
                                                {Role::kBias, "bias"},
                                                {Role::kGain, "gain"},
                                                {Role::kMask, "mask"},
                                                {Role::kFixed, "fixed"}});

Problem parse_problem(const std::string& text) {
  const Json json = Json::parse(text);
  Problem problem{.scratch_elements = json.at("scratch_elements")};
  for (const Json& input : json.at("inputs")) {
    problem.inputs.push_back({
        .name = input.at("name"),
        .shape = input.at("shape"),
        .role = kRoles.parse(input.at("role").get<std::string>()),
        .dtype = parse_dtype(input.at("dtype").get<std::string>()),
        .stock = Distribution::normal(0, input.at("size")),
        .batch_axis = input.at("batch_axis"),
        .input_channel_axis = input.at("input_channel_axis"),
        .output_channel_axis = input.at("output_channel_axis"),
    });
  }
  for (const Json& output : json.at("outputs")) {
    problem.outputs.push_back({output.at("name"), output.at("shape"),
                               parse_dtype(output.at("dtype").get<std::string>()), output.at("batch_axis")});
  }
  return problem;
}

/// The standard ones, and one that keeps a recurrent network from forgetting.
std::vector<Family> all_families() {
  std::vector<Family> families = standard_families();
  families.push_back({.name = "strong_weights", .activations = Distribution::normal(0, 1), .weight_scale = 3});
  return families;
}

std::string describe_families(const std::string& text) {
  const Problem problem = parse_problem(text);
  Json families = Json::array();
  for (const Family& family : all_families()) {
    families.push_back({{"name", family.name},
                        {"applies", family.applies_to(problem)},
                        {"non_finite", family.special != Special::kNone || family.sparse_masks},
                        {"needs_float32_range", family.needs_float32_range}});
  }
  return families.dump();
}

Tensors generate(const std::string& problem, const std::string& family, int64_t seed, at::Device device) {
  const std::vector<Family> families = all_families();
  return generate_inputs(parse_problem(problem), find_named(families, family, "family"), seed, device);
}

FlatExpected expect(const std::string& text, int64_t reference, const Tensors& inputs, const std::string& precision) {
  Problem problem = parse_problem(text);
  problem.reference = python_function(reference);
  FlatExpected flat;
  for (const Expected& output : compute_expected(problem, inputs, parse_precision(precision))) {
    for (const at::Tensor& tensor : {output.truth, output.noise, output.may_be_nonfinite}) {
      flat.push_back(tensor.defined() ? std::optional(tensor) : std::nullopt);
    }
  }
  return flat;
}

/// The grade, from 0 for a pass to 2 for a failure, the largest ratio of error to noise, and the evidence.
std::tuple<int64_t, double, std::string> judge_outputs(const std::string& text, const Tensors& actual,
                                                       const FlatExpected& flat, const std::string& precision,
                                                       const std::string& family) {
  std::vector<Expected> expected;
  for (const Output& output : parse_problem(text).outputs) {
    const auto part = [&flat, first = 3 * expected.size()](size_t i) {
      return flat.get(first + i).value_or(at::Tensor());
    };
    expected.push_back({output.name, output.shape, output.dtype, part(0), part(1), part(2)});
  }
  const std::vector<Verdict> verdicts = judge(actual, expected, {parse_precision(precision), family == kNormalFamily});
  return {static_cast<int64_t>(worst_grade(verdicts)), largest_ratio(verdicts), describe(verdicts)};
}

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
  library.def("families", &describe_families);
  library.def("generate", &generate);
  library.def("expect", &expect);
  library.def("judge", &judge_outputs);
  library.def("guard", &guard);
}

}  // namespace
}  // namespace assay::bridge
