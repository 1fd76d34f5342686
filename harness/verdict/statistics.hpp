// The pass over an output's elements that a verdict rests on.
#pragma once

#include "assay/harness/verdict/verdict.hpp"

namespace assay {

/// `actual` has the shape and device of the truth, and at least one element. Under a tolerance or an exact
/// comparison, "noise" is each element's allowance.
Statistics gather_statistics(const at::Tensor& actual, const Expected& expected, const Rule& rule);

}  // namespace assay
