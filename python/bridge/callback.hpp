// Calls into Python through the dispatcher, so that this library needs no Python and serves every version of it.
#pragma once

#include <string>

#include "assay/harness/core/tensors.hpp"

namespace assay::bridge {

/// The Python function that assay._bridge has lent under this handle.
Reference python_function(int64_t handle);

using OptionalTensors = c10::List<std::optional<at::Tensor>>;

struct Answer {
  std::string text;
  OptionalTensors tensors;
};

/// Calls a lent function that takes text.
Answer ask_python(int64_t handle, const std::string& question);

/// Asks the Python function `handle` to prepare a baseline. The result gives its own handle back when it goes.
std::function<Tensors()> prepare_in_python(int64_t handle, const std::string& params, const Tensors& inputs);

}  // namespace assay::bridge
