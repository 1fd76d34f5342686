#pragma once

#include "assay/kernels/conv_transpose3d/gemm_consumer.cuh"
#include "assay/kernels/conv_transpose3d/gemm_producer.cuh"
#include "assay/kernels/conv_transpose3d/implicit_gemm.cuh"
