#pragma once

#include <cstdint>

namespace assay {

/// A dataset that declares more bytes than this is refused before anything is allocated, unless the caller raises it.
inline constexpr int64_t kDatasetByteLimit = int64_t{8} << 30;

}  // namespace assay
