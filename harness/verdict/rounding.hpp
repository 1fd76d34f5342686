// Tells the rounding of a looser precision from a small fault that this precision would let through as well.
#pragma once

#include "assay/harness/verdict/verdict.hpp"

namespace assay {

/// `output` has `failed` at the required precision, and `passed` against `expected` at the `looser` one.
bool looks_like_rounding(const at::Tensor& output, const Expected& expected, const Verdict& failed,
                         const Verdict& passed, Precision looser);

}  // namespace assay
