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
/// For each output: its truth, noise and may_be_nonfinite.
using FlatExpected = OptionalTensors;

FlatExpected expect(const std::string& text, int64_t reference, const Tensors& inputs, const std::string& precision) {
  const Problem problem = parse_problem(text, python_function(reference));
  FlatExpected flat;
  for (const Expected& output : compute_expected(problem, inputs, parse_precision(precision))) {
    for (const at::Tensor& tensor : {output.truth, output.noise, output.may_be_nonfinite}) {
      flat.push_back(tensor.defined() ? std::optional(tensor) : std::nullopt);
    }
  }
  return flat;
}

std::vector<Expected> unflatten(const Problem& problem, const FlatExpected& flat) {
  std::vector<Expected> expected;
  for (const Output& output : problem.outputs) {
    const auto part = [&flat, first = 3 * expected.size()](size_t i) {
      return flat.get(first + i).value_or(at::Tensor());
    };
    expected.push_back({output.name, output.shape, output.dtype, part(0), part(1), part(2)});
  }
  return expected;
}

/// See assay/checking/pipeline.py.
std::string check(const std::string& text, const std::string& settings, int64_t expected_at, int64_t launch,
                  const std::optional<Tensors>& reference_outputs, at::Device device) {
  const Problem problem = parse_problem(text);
  const Json json = Json::parse(settings);
  const auto precision = [&json](const char* name) { return parse_precision(json.at(name).get<std::string>()); };
  const Outcome outcome = run_pipeline({
      .expected_at = [&](Precision at) { return unflatten(problem, ask_python(expected_at, name_of(at)).tensors); },
      .launch = python_launcher(launch),
      .rule = {precision("precision"), json.at("family") == kNormalFamily},
      .strictest = precision("strictest"),
      .diagnose = json.at("diagnose"),
      .reference_outputs = reference_outputs ? std::function([&] { return *reference_outputs; }) : nullptr,
      .compare_on = device,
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
  library.def("check", &check);
  library.def("judge", &judge_outputs);
  library.def("grades", &grades);
  library.def("allows_tf32", &precision_allows_tf32);
}

}  // namespace
}  // namespace assay::bridge
