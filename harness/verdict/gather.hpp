// The pass over an output's elements that a verdict rests on.
#pragma once

#include "assay/harness/verdict/verdict.hpp"

namespace assay {

/// `actual` has the shape of the truth, and at least one element. Pieces are compared on `device`, or else on the
/// truth's. Under a tolerance or an exact comparison, "noise" is each element's allowance.
Statistics gather_statistics(const at::Tensor& actual, const Expected& expected, const Rule& rule,
                             std::optional<at::Device> device = std::nullopt);

}  // namespace assay
