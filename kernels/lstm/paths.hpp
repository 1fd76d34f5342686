// The entry points of lstm's paths.
#pragma once

#include "assay/kernels/lstm/lstm.hpp"

namespace assay::kernels::lstm {

int64_t direct_workspace_bytes(const Problem& problem);

void run_direct(const Plan& plan, const Operands& operands, cudaStream_t stream);

}  // namespace assay::kernels::lstm
