#pragma once

#include "assay/kernels/conv_transpose3d/consumer.cuh"
#include "assay/kernels/conv_transpose3d/gemm_schedule.cuh"
