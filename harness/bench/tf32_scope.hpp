#pragma once

#include <ATen/Context.h>

#include "assay/harness/base/precision.hpp"
#include "assay/harness/core/switches.hpp"

namespace assay {

/// Lets LibTorch use TF32 exactly where the precision allows it.
class Tf32Scope {
 public:
  explicit Tf32Scope(Precision precision) { allow_tf32(allows_tf32(precision)); }

 private:
  SavedSwitches saved_;
};

}  // namespace assay
