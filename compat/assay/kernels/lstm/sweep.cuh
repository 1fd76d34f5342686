#pragma once

#include "assay/kernels/common/ptx.cuh"
#include "assay/kernels/lstm/recurrence.cuh"
