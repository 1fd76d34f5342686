#pragma once

#include "assay/operators/lstm/binding.hpp"

namespace assay::operators::lstm {

/// The reference's results on a GPU, where a truth of thousands of steps costs launches and little else. It takes the
/// input side of all steps at once, and both directions together. The goldens hold it to the reference itself.
Tensors in_few_launches(const Arguments& arguments, const Options& options);

}  // namespace assay::operators::lstm
