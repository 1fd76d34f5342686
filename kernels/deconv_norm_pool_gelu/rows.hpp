// The norm, the pooling and the GELU on a stored result of the convolution, forward and backward.
#pragma once

#include "assay/kernels/deconv_norm_pool_gelu/fused_layout.hpp"

namespace assay::kernels::deconv_norm_pool_gelu {

/// Samples, planes and rows of the output.
using Extent = std::array<int64_t, 3>;

/// A part of the convolution's result that holds whole pooling windows.
struct Slab {
  Extent first;
  Extent count;
};

struct Rows {
  Slab slab;
  std::array<int64_t, 5> shape;  ///< Of the whole output.
  std::array<int64_t, 3> pool;
  int64_t width;
  float epsilon;
  DType dtype;
  Buffers buffers;
  /// The slab. The backward pass replaces it with its gradient.
  void* convolved;
  Gradients gradients;
  /// (parts, 2, columns). The sum over the parts gives the gradients of the gain and the shift.
  float* parts;
  /// The backward pass also takes the planes and rows that the pooling drops, since a NaN in them spreads as in
  /// PyTorch. They make up one more window, which lacks so many of each.
  std::array<int64_t, 2> missing{};

  /// Of windows, in the slab.
  [[nodiscard]] constexpr int64_t count() const { return slab.count[0] * shape[1] * slab.count[1] * slab.count[2]; }
};

/// The convolution that gives the slab, which is contiguous.
conv_transpose3d::Problem convolution_of(const Problem& problem, const Slab& slab);

inline constexpr int kMaxCrewWidth = 1024;

/// Else one thread takes a whole row, and needs `parts` in the forward pass too.
bool has_crews(const Rows& rows, const Target& target);

void finish_rows(const Rows& rows, const Target& target, cudaStream_t stream);

int64_t parts_of(const Rows& rows, const Target& target);

/// Also sets the gradients of the bias and the scalar.
void differentiate_rows(const Rows& rows, const Target& target, cudaStream_t stream);

/// Sets the gradients of the bias and the scalar to zero.
void clear_cancelled(const Rows& rows, const Target& target, cudaStream_t stream);

struct PartsShape {
  int64_t parts;
  int64_t columns;  ///< At least the width.
};

PartsShape fused_parts_of(const conv_transpose3d::GemmLayout& layout, const Target& target);

/// The convolution and differentiate_rows in one kernel, for the whole result. It needs the windows' means, and
/// has no 3xTF32. `scratch` takes the packed weights.
void differentiate_fused(const Rows& rows, const conv_transpose3d::GemmLayout& layout, void* scratch,
                         const Target& target, cudaStream_t stream);

}  // namespace assay::kernels::deconv_norm_pool_gelu
