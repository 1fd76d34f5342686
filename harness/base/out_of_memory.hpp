#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

namespace assay {

/// Whether an error with this text says that memory ran out. LibTorch has no exception type for that on the CPU, and an
/// error that has passed through Python or a failed launch keeps only its text.
inline bool says_out_of_memory(std::string_view message) {
  constexpr std::array<std::string_view, 6> kPhrases{"std::bad_alloc", "DefaultCPUAllocator", "out of memory",
                                                     "_ALLOC_FAILED",  "MemoryError",         "Cannot allocate memory"};
  return std::ranges::any_of(
      kPhrases, [message](std::string_view phrase) { return message.find(phrase) != std::string_view::npos; });
}

/// One line, for an error of which `says_out_of_memory` holds.
inline std::string describe_out_of_memory(std::string_view message) {
  std::string_view line = message.substr(0, message.find('\n'));
  // LibTorch starts with the place in its sources.
  if (const size_t start = line.find("you tried to allocate"); start != std::string_view::npos) {
    line = line.substr(start, line.find('.', start) - start);
  }
  return "out of memory (" + std::string(line) + ")";
}

}  // namespace assay
