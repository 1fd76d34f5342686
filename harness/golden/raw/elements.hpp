// Elements of any of a golden's types, read from plain memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "assay/harness/base/precision.hpp"

namespace assay {

/// Holds every int64 and every double exactly.
using Wide = long double;

struct ElementType {
  std::string_view name;  ///< As a golden's `dtype` attribute has it.
  size_t bytes;
  bool whole_numbers;
  Wide (*read)(const std::byte* element);
  /// The nearest value that the type holds.
  Wide (*round)(Wide value);
};

const ElementType& element_type(std::string_view name);

/// A host copy of host or GPU memory.
std::vector<std::byte> fetch(const void* memory, size_t bytes);

}  // namespace assay
