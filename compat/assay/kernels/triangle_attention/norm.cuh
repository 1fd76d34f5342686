#pragma once

#include "assay/kernels/common/copies.cuh"
#include "assay/kernels/triangle_attention/layer_norm.cuh"
