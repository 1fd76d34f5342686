// Calls into Python through the dispatcher, so that this library needs no Python and serves every version of it.
#pragma once

#include <string>

#include "assay/harness/core/tensors.hpp"

namespace assay::bridge {

/// The Python function that assay._bridge has lent under this handle.
Reference python_function(int64_t handle);

/// Asks the Python function `handle` to prepare a baseline. The result gives its own handle back when it goes.
std::function<Tensors()> prepare_in_python(int64_t handle, const std::string& params, const Tensors& inputs);

}  // namespace assay::bridge
