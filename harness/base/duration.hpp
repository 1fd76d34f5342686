#pragma once

#include <chrono>
#include <string>

namespace assay {

/// A positive time as people type it: "90", "10s", "500ms", "2min", "1h". An error names `what`.
std::chrono::duration<double> parse_duration(const std::string& text, const char* what);

}  // namespace assay
