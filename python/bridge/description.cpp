#include "assay/python/bridge/description.hpp"

#include <nlohmann/json.hpp>

#include "assay/harness/base/names.hpp"
#include "assay/harness/checks/gradients.hpp"

namespace assay::bridge {
namespace {

using Json = nlohmann::json;

constexpr auto kRoles = names_of<Role>("role", {{Role::kActivation, "activation"},
                                                {Role::kState, "state"},
                                                {Role::kWeight, "weight"},
                                                {Role::kBias, "bias"},
                                                {Role::kGain, "gain"},
                                                {Role::kMask, "mask"},
                                                {Role::kFixed, "fixed"}});

}  // namespace

Problem parse_problem(const std::string& text, Reference reference) {
  const Json json = Json::parse(text);
  Problem problem{.reference = std::move(reference),
                  .scratch_elements = json.at("scratch_elements"),
                  .piece_bytes = json.value("piece_bytes", 0.0),
                  .factors = json.value("factors", int64_t{1})};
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
    problem.outputs.push_back({.name = output.at("name"),
                               .shape = output.at("shape"),
                               .dtype = parse_dtype(output.at("dtype").get<std::string>()),
                               .batch_axis = output.at("batch_axis"),
                               .is_rounded = output.value("is_rounded", false)});
  }
  if (const Json gradients = json.value("gradients", Json()); !gradients.is_null()) {
    return backward_of(problem, {.inputs = gradients.at("inputs"),
                                 .outputs = gradients.at("outputs"),
                                 .keeps_forward = true,
                                 .prefix = "gradient of "});
  }
  return problem;
}

}  // namespace assay::bridge
