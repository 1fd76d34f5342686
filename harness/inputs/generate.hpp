#pragma once

#include "assay/harness/inputs/family.hpp"

namespace assay {

/// Contiguous inputs for the problem. The bits depend on the inputs' names and shapes, the family and the seed only.
Tensors generate_inputs(const Problem& problem, const Family& family, uint64_t seed, at::Device device);

}  // namespace assay
