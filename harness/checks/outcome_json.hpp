// An outcome as JSON, for a worker process and for Python. Not part of the installed interface: it needs nlohmann-json.
#pragma once

#include <nlohmann/json.hpp>

#include "assay/harness/checks/outcome.hpp"

namespace assay {

void to_json(nlohmann::json& json, const GuardResult& guard);
void from_json(const nlohmann::json& json, GuardResult& guard);
void to_json(nlohmann::json& json, const Outcome& outcome);
void from_json(const nlohmann::json& json, Outcome& outcome);

}  // namespace assay
