#pragma once

#include "assay/kernels/common/dtype.cuh"
#include "assay/kernels/deconv_norm_pool_gelu/paths.hpp"

namespace assay::kernels::deconv_norm_pool_gelu {

/// Stores an output, and its window's mean if that is wanted.
ASSAY_HOST_DEVICE inline void store_output(void* output, void* means, int64_t index, DType dtype, float mean) {
  store_from_float(output, index, dtype, gelu(mean));
  if (means != nullptr) {
    store_from_float(means, index, dtype, mean);
  }
}

}  // namespace assay::kernels::deconv_norm_pool_gelu
