// Shapes, without LibTorch.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace assay {

using Shape = std::vector<int64_t>;

int64_t element_count(std::span<const int64_t> shape);

/// As Python prints a tuple: "(2, 3)".
std::string format_shape(std::span<const int64_t> shape);

/// The index of flat position `position` in a row-major tensor.
Shape unravel(int64_t position, std::span<const int64_t> shape);

}  // namespace assay
