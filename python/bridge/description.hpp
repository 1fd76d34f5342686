// A problem as Python describes it: JSON from assay/checking/description.py.
#pragma once

#include "assay/harness/spec/problem.hpp"

namespace assay::bridge {

/// If the text names gradients, the problem is that of the forward and the backward pass together.
Problem parse_problem(const std::string& text, Reference reference = {});

}  // namespace assay::bridge
