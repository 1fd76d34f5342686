// Random problems, and shrinking a failing one.
#pragma once

#include "assay/harness/checks/runner.hpp"
#include "assay/harness/checks/selection.hpp"

namespace assay {

/// The checks of random problem number `round`: one shape, layout and family, on every precision, device and candidate
/// selected. They depend on the operator's name, the selection's seed and `round` only. The spec must have `draw`.
std::vector<Check> draw_checks(const Spec& spec, const Selection& selection, uint64_t round);

/// A check that still fails, with each parameter as small as it can be made, and its outcome.
std::pair<Check, Outcome> shrink(Check failing, Outcome outcome, Runner& runner);

}  // namespace assay
