// Tensor maps, by which Hopper's TMA gathers the rows of a convolution's matrix from a channels-last tensor.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "assay/kernels/common/dtype.hpp"

namespace assay::kernels {

/// Along an axis, the *bases* of the rows lie `step` apart from `origin` on. A load adds a shift of up to `reach`.
struct Im2colAxis {
  int size = 1;
  int64_t stride = 0;  ///< In elements.
  int bases = 1;
  int origin = 0;
  int step = 1;
  int reach = 0;

  /// From the axis's last element to the last base.
  [[nodiscard]] constexpr int64_t overhang() const { return int64_t{bases - 1} * step + origin - (size - 1); }

  /// Whether a map has the bits for it.
  [[nodiscard]] constexpr bool fits() const {
    return origin >= -16 && origin < 16 && overhang() >= -16 && overhang() < 16 && step <= 8 && reach < 32;
  }
};

/// The start and all strides are multiples of 16 bytes. Rows are numbered by sample, depth, height and width.
struct Im2col {
  const void* start = nullptr;
  DType dtype = DType::kFloat32;
  int batch = 1;
  int64_t sample_stride = 0;
  int channels = 1;
  std::array<Im2colAxis, 3> axes;
  int rows = 1;  ///< Of one load.
};

/// A row has 128 bytes of channels, and is swizzled as in a Tile. Outside the tensor lie zeros. Floats are rounded to
/// the nearest TF32 value.
CUtensorMap tensor_map_of(const Im2col& tensor);

}  // namespace assay::kernels
