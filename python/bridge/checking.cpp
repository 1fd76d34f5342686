// The harness's truth and its pipeline, for Python. Requests and outcomes cross as JSON.
#include <torch/library.h>

#include <nlohmann/json.hpp>

#include "assay/harness/inputs/family.hpp"
#include "assay/harness/verdict/truth.hpp"
#include "assay/python/bridge/callback.hpp"
#include "assay/python/bridge/description.hpp"
#include "assay/python/bridge/launcher.hpp"

namespace assay::bridge {
namespace {

using Json = nlohmann::json;
/// For each output: its truth, noise and may_be_nonfinite. Then, optionally, the slack of each.
using FlatExpected = OptionalTensors;
constexpr size_t kTensorsAnOutput = 3;

std::optional<at::Tensor> if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

/// With slack, and with the outputs' traits as JSON.
std::tuple<std::string, FlatExpected> derive(const std::string& text, int64_t reference, const Tensors& inputs,
                                             const std::string& precision, bool thorough) {
  const std::vector<Expected> expected =
      compute_expected(parse_problem(text, python_function(reference)), inputs, parse_precision(precision),
                       /*integral=*/false, thorough ? Effort::kThorough : Effort::kUsual);
  FlatExpected flat;
  Json traits = Json::array();
  for (const Expected& output : expected) {
    for (const at::Tensor& tensor : {output.truth, output.noise, output.may_be_nonfinite}) {
      flat.push_back(if_defined(tensor));
    }
    const auto& bias_noise = output.traits.bias_noise;
    traits.push_back(
        {{"format", name_of(output.traits.format)}, {"bias_noise", bias_noise ? Json(*bias_noise) : Json()}});
  }
  for (const Expected& output : expected) {
    flat.push_back(if_defined(output.slack));
  }
  return {traits.dump(), flat};
}

FlatExpected expect(const std::string& text, int64_t reference, const Tensors& inputs, const std::string& precision) {
  FlatExpected flat = std::get<1>(derive(text, reference, inputs, precision, /*thorough=*/false));
  flat.resize(flat.size() / (kTensorsAnOutput + 1) * kTensorsAnOutput);
  return flat;
}

std::vector<Expected> unflatten(const Problem& problem, const FlatExpected& flat, const std::string& traits = "") {
  const Json listed = traits.empty() ? Json() : Json::parse(traits);
  const auto part = [&flat](size_t i) { return i < flat.size() ? flat.get(i).value_or(at::Tensor()) : at::Tensor(); };
  std::vector<Expected> expected;
  for (size_t i = 0; i < problem.outputs.size(); ++i) {
    const Output& output = problem.outputs[i];
    const size_t first = kTensorsAnOutput * i;
    Expected& made = expected.emplace_back(
        Expected{output.name, output.shape, output.dtype, part(first), part(first + 1), part(first + 2)});
    made.slack = part(kTensorsAnOutput * problem.outputs.size() + i);
    made.traits.is_gradient = output.is_gradient;
    if (!listed.is_null()) {
      made.traits.format = parse_precision(listed[i].at("format").get<std::string>());
      if (const Json& bias = listed[i].at("bias_noise"); !bias.is_null()) {
        made.traits.bias_noise = bias.get<double>();
      }
    }
  }
  return expected;
}

/// See assay/checking/pipeline.py.
std::string check(const std::string& text, const std::string& settings, int64_t expected_at, int64_t launch,
                  std::optional<int64_t> own_result, at::Device device) {
  const Problem problem = parse_problem(text);
  const Json json = Json::parse(settings);
  const auto precision = [&json](const char* name) { return parse_precision(json.at(name).get<std::string>()); };
  const auto asking = [&](bool thorough) {
    return [&, thorough](Precision at) {
      const auto [traits, flat] = ask_python(expected_at, Json::array({name_of(at), thorough}).dump());
      return unflatten(problem, flat, traits);
    };
  };
  const std::string family = json.at("family");
  const Outcome outcome = run_pipeline({
      .expected_at = asking(/*thorough=*/false),
      .launch = python_launcher(launch),
      .rule = {.precision = precision("precision"),
               .signed_normal = family == kNormalFamily,
               .extreme = is_extreme(family)},
      .strictest = precision("strictest"),
      .diagnose = json.at("diagnose"),
      .reference_outputs = own_result ? std::function([&] { return python_function(*own_result)({}); }) : nullptr,
      .compare_on = device,
      .second_look = json.at("second_look") ? ExpectedAt(asking(/*thorough=*/true)) : nullptr,
  });
  return text_of(outcome);
}

/// The verdict alone: its grade as a position in `grades`, the largest ratio of error to noise, and the evidence.
std::tuple<int64_t, double, std::string> judge_outputs(const std::string& text, const Tensors& actual,
                                                       const FlatExpected& flat, const std::string& precision,
                                                       const std::string& family) {
  const std::vector<Verdict> verdicts =
      judge(actual, unflatten(parse_problem(text), flat), {parse_precision(precision), family == kNormalFamily});
  return {static_cast<int64_t>(worst_grade(verdicts)), largest_ratio(verdicts), describe(verdicts)};
}

std::string grades() { return join(kGradeNames.entries, " ", &Named<Grade>::name); }

bool precision_allows_tf32(const std::string& precision) { return allows_tf32(parse_precision(precision)); }

TORCH_LIBRARY_FRAGMENT(assay_harness, library) {  // NOLINT: LibTorch's registration macro
  library.def("expect", &expect);
  library.def("derive", &derive);
  library.def("check", &check);
  library.def("judge", &judge_outputs);
  library.def("grades", &grades);
  library.def("allows_tf32", &precision_allows_tf32);
}

}  // namespace
}  // namespace assay::bridge
