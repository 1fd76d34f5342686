#include "assay/harness/checks/outcome_json.hpp"

#include <cmath>

namespace assay {
namespace {

using Json = nlohmann::json;

constexpr auto kGuardStates = names_of<GuardState>(
    "state",
    {{GuardState::kPassed, "passed"}, {GuardState::kFailed, "failed"}, {GuardState::kNotApplicable, "not applicable"}});

/// JSON has no NaN and no infinity, so these are text.
Json number(double value) { return std::isfinite(value) ? Json(value) : Json(std::to_string(value)); }

double number_in(const Json& json) {
  return json.is_string() ? std::stod(json.get<std::string>()) : json.get<double>();
}

Json json_of(const Element& element) {
  return {{"index", element.index},
          {"expected", number(element.expected)},
          {"actual", number(element.actual)},
          {"allowed", number(element.allowed)},
          {"expected_digits", element.expected_digits},
          {"actual_digits", element.actual_digits}};
}

Element element_in(const Json& json) {
  return {json.at("index"),
          number_in(json.at("expected")),
          number_in(json.at("actual")),
          number_in(json.at("allowed")),
          json.at("expected_digits"),
          json.at("actual_digits")};
}

Json json_of(const Verdict& verdict) {
  return {
      {"output", verdict.output},
      {"grade", kGradeNames.name(verdict.grade)},
      {"breach", verdict.breach == Breach::kNone ? Json() : Json(kBreachNames.name(verdict.breach))},
      {"ratio", number(verdict.ratio)},
      {"rms_ratio", number(verdict.rms_ratio)},
      {"largest_error", number(verdict.largest_error)},
      {"largest_allowed", number(verdict.largest_allowed)},
      {"bias", number(verdict.bias)},
      {"reason", verdict.reason},
      {"worst", verdict.worst ? json_of(*verdict.worst) : Json()},
      {"location", verdict.location},
      {"description", verdict.describe()},
  };
}

Verdict verdict_in(const Json& json) {
  const Json& breach = json.at("breach");
  return {
      .output = json.at("output"),
      .grade = kGradeNames.parse(json.at("grade").get<std::string>()),
      .ratio = number_in(json.at("ratio")),
      .rms_ratio = number_in(json.at("rms_ratio")),
      .largest_error = number_in(json.at("largest_error")),
      .largest_allowed = number_in(json.at("largest_allowed")),
      .reason = json.at("reason"),
      .worst = json.at("worst").is_null() ? std::nullopt : std::optional(element_in(json.at("worst"))),
      .location = json.at("location"),
      .breach = breach.is_null() ? Breach::kNone : kBreachNames.parse(breach.get<std::string>()),
      .bias = number_in(json.at("bias")),
  };
}

}  // namespace

void to_json(Json& json, const GuardResult& guard) {
  json = {{"name", guard.name}, {"state", kGuardStates.name(guard.state)}, {"detail", guard.detail}};
}

void from_json(const Json& json, GuardResult& guard) {
  guard = {json.at("name"), kGuardStates.parse(json.at("state").get<std::string>()), json.at("detail")};
}

void to_json(Json& json, const Outcome& outcome) {
  json = {
      {"status", kStatusNames.name(outcome.status)},
      {"report", outcome.report},
      {"path", outcome.path},
      {"ratio", number(outcome.ratio)},
      {"rms_ratio", number(outcome.rms_ratio)},
      {"peak_gpu_bytes", outcome.peak_gpu_bytes},
      {"guards", outcome.guards},
      {"verdicts", Json::array()},
      {"precision_met", outcome.precision_met ? Json(name_of(*outcome.precision_met)) : Json()},
      {"looks_like_rounding", outcome.looks_like_rounding},
      {"failures_vary", outcome.failures_vary},
      {"damages_memory", outcome.damages_memory()},
  };
  for (const Verdict& verdict : outcome.verdicts) {
    json["verdicts"].push_back(json_of(verdict));
  }
}

void from_json(const Json& json, Outcome& outcome) {
  const Json& met = json.at("precision_met");
  outcome = {
      .status = kStatusNames.parse(json.at("status").get<std::string>()),
      .report = json.at("report"),
      .path = json.at("path"),
      .ratio = number_in(json.at("ratio")),
      .rms_ratio = number_in(json.at("rms_ratio")),
      .peak_gpu_bytes = json.at("peak_gpu_bytes"),
      .guards = json.at("guards"),
      .precision_met = met.is_null() ? std::nullopt : std::optional(parse_precision(met.get<std::string>())),
      .looks_like_rounding = json.at("looks_like_rounding"),
      .failures_vary = json.at("failures_vary"),
  };
  std::ranges::transform(json.at("verdicts"), std::back_inserter(outcome.verdicts), verdict_in);
}

}  // namespace assay
