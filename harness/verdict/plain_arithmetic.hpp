// Keeps the user's switches and environment variables away from the truth and the noise.
#pragma once

#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cfenv>

#include "assay/harness/core/switches.hpp"
#include "assay/harness/core/tensors.hpp"

namespace assay {

/// While it lives, LibTorch keeps to its plain algorithms: no TF32, no autocast, no flushing of subnormal numbers, and
/// no fused kernel that hides its products from the shaker.
class PlainArithmetic {
 public:
  PlainArithmetic();
  ~PlainArithmetic();
  PlainArithmetic(const PlainArithmetic&) = delete;
  PlainArithmetic& operator=(const PlainArithmetic&) = delete;

 private:
  SavedSwitches saved_;
  std::fenv_t processor_modes_{};
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
  c10::NoGradGuard no_grad_;
};

/// Under PlainArithmetic, the reference on float32 inputs, with all of float32's accuracy.
Tensors run_in_float32(const Reference& reference, const Tensors& inputs);

}  // namespace assay
