// Linear layers on the tensor cores of sm_80 and newer.
#pragma once

#include <cuda_runtime_api.h>

#include <array>

#include "assay/kernels/common/accuracy.hpp"
#include "assay/kernels/common/arithmetic.hpp"
#include "assay/kernels/common/target.hpp"

namespace assay::kernels {

/// Rows of outputs from rows of inputs. Pitches are in floats.
struct Projection {
  Linear linear;
  int64_t rows = 0;
  const float* inputs = nullptr;
  int64_t input_pitch = 0;
  float* outputs = nullptr;
  int64_t output_pitch = 0;
};

/// Up to four with weights of one shape, for one launch.
struct Projections {
  std::array<Projection, 4> each{};
  int count = 1;
  int row_inputs = 0;
  int row_outputs = 0;
  Accuracy accuracy = Accuracy::kFp32;
  bool overlaps = true;  ///< Whether to use programmatic dependent launch, as LaunchConfig::pdl.
};

/// Whether one launch can hold so many rows of so many outputs and inputs, four times.
bool can_project(const Target& target, int64_t rows, int64_t row_inputs, int64_t row_outputs);

void project(const Projections& projections, const Target& target, cudaStream_t stream);

}  // namespace assay::kernels
