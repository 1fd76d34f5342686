// The pipeline's launch and its outcome, as they cross to Python.
#pragma once

#include "assay/harness/checks/pipeline.hpp"

namespace assay::bridge {

/// The Python function answers with the guards that failed, and the outputs.
Launcher python_launcher(int64_t handle);

/// JSON for assay/checking/pipeline.py.
std::string text_of(const Outcome& outcome);

}  // namespace assay::bridge
