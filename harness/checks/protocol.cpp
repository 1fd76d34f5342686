#include "assay/harness/checks/protocol.hpp"

#include "assay/harness/checks/outcome_json.hpp"

namespace assay {

using nlohmann::json;

// NOLINTNEXTLINE(misc-use-internal-linkage): found by argument-dependent lookup
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tolerance, atol, rtol)

namespace {

std::string line_of(const json& message) { return message.dump(-1, ' ', false, json::error_handler_t::replace) + '\n'; }

/// A path is any bytes, and a JSON string is not.
std::vector<char> bytes_of(const std::filesystem::path& path) { return {path.native().begin(), path.native().end()}; }

std::filesystem::path path_from(const json& bytes) {
  const auto letters = bytes.get<std::vector<char>>();
  return {letters.begin(), letters.end()};
}

}  // namespace

std::string encode(const Check& check) {
  return line_of({
      {"operator", check.operator_name},
      {"case", check.case_name},
      {"params", check.params.to_string()},
      {"layout", check.layout},
      {"family", check.family},
      {"seed", check.seed},
      {"precision", check.precision},
      {"device", check.device},
      {"candidate", check.candidate},
      {"golden", bytes_of(check.golden)},
      {"byte_limit", check.byte_limit},
      {"tolerance", check.tolerance ? json(*check.tolerance) : json()},
      {"guarding", check.guarding},
      {"diagnose", check.diagnose},
      {"save_folder", bytes_of(check.save_folder)},
      {"crash_to_save", check.crash_to_save},
  });
}

Check decode_check(const std::string& line) {
  const json message = json::parse(line);
  const json& tolerance = message.at("tolerance");
  return {
      .operator_name = message.at("operator"),
      .case_name = message.at("case"),
      .params = Params(message.at("params").get<std::string>()),
      .layout = message.at("layout"),
      .family = message.at("family"),
      .seed = message.at("seed"),
      .precision = message.at("precision"),
      .device = message.at("device"),
      .candidate = message.at("candidate"),
      .golden = path_from(message.at("golden")),
      .byte_limit = message.at("byte_limit"),
      .tolerance = tolerance.is_null() ? std::nullopt : std::optional(tolerance.get<Tolerance>()),
      .guarding = message.at("guarding"),
      .diagnose = message.at("diagnose"),
      .save_folder = path_from(message.at("save_folder")),
      .crash_to_save = message.at("crash_to_save"),
  };
}

std::string encode(const Step& step) { return line_of({{"step", step.text}}); }

std::string encode(const Finished& finished) {
  return line_of({{"outcome", finished.outcome}, {"worker_spent", finished.worker_spent}});
}

std::variant<Step, Finished> decode_reply(const std::string& line) {
  const json message = json::parse(line);
  if (message.contains("step")) {
    return Step{message.at("step")};
  }
  return Finished{.outcome = message.at("outcome"), .worker_spent = message.at("worker_spent")};
}

}  // namespace assay
