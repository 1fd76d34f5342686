#pragma once

#include "assay/harness/core/tensors.hpp"

namespace assay {

/// Captures LibTorch work on the current stream in a CUDA graph, and returns what replays it. For baselines.
std::function<Tensors()> graphed(std::function<Tensors()> work);

}  // namespace assay
