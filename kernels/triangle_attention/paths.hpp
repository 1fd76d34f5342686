// The entry points of triangle_attention's paths.
#pragma once

#include "assay/kernels/triangle_attention/triangle_attention.hpp"

namespace assay::kernels::triangle_attention {

int64_t direct_workspace_bytes(const Problem& problem);

void run_direct(const Plan& plan, const Operands& operands, cudaStream_t stream);

}  // namespace assay::kernels::triangle_attention
