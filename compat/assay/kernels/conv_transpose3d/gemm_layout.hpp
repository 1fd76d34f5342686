#pragma once

#include "assay/kernels/conv_transpose3d/layout.hpp"

namespace assay::kernels::conv_transpose3d {

inline constexpr int kMostPhases = kMaxPhases;
inline constexpr int kMostStages = kMaxStages;
inline constexpr int kMostProducts = kMaxProducts;

}  // namespace assay::kernels::conv_transpose3d
