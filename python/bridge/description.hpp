// A problem as Python describes it: JSON from assay/checking/description.py.
#pragma once

#include "assay/harness/spec/problem.hpp"

namespace assay::bridge {

/// Without a reference.
Problem parse_problem(const std::string& text);

}  // namespace assay::bridge
