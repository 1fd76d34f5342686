#pragma once

#include "assay/harness/spec/params.hpp"
#include "assay/operators/max_pool3d/binding.hpp"

namespace assay::operators::max_pool3d {

/// The options that a call's parameters stand for, for further candidates of this operator.
Options options_of(const Params& params);

}  // namespace assay::operators::max_pool3d
