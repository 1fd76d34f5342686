#pragma once

#include "assay/kernels/common/copies.cuh"
#include "assay/kernels/common/mma.cuh"
#include "assay/kernels/triangle_attention/online_softmax.cuh"
