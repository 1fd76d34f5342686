#pragma once

#include "assay/kernels/common/launch.cuh"
#include "assay/kernels/conv_transpose3d/gemm_schedule.cuh"
#include "assay/kernels/conv_transpose3d/producer.cuh"
