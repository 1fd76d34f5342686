#pragma once

#include "assay/harness/base/rules.hpp"

namespace assay {

/// Says in words where the outliers sit: on a border, at one index, in the tail, everywhere or scattered.
/// `sampled` says that the statistics cover samples, whose order means nothing.
std::string locate_errors(const Statistics& statistics, bool sampled);

/// Whether such words name no particular place.
bool is_spread_out(std::string_view location);

}  // namespace assay
