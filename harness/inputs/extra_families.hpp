#pragma once

#include "assay/harness/inputs/family.hpp"

namespace assay {

/// What the standard families need beside them where no spec has chosen shapes and families for the operator.
std::vector<Family> extra_families();

}  // namespace assay
