// The messages between a Runner and its worker: one line of JSON each.
#pragma once

#include <variant>

#include "assay/harness/checks/check.hpp"

namespace assay {

/// The worker has begun a step of the check.
struct Step {
  std::string text;
};

/// The worker has finished the check.
struct Finished {
  Outcome outcome;
  /// It can no longer use the GPU, and must be replaced.
  bool worker_spent = false;
};

std::string encode(const Check& check);
std::string encode(const Step& step);
std::string encode(const Finished& finished);

Check decode_check(const std::string& line);
std::variant<Step, Finished> decode_reply(const std::string& line);

}  // namespace assay
