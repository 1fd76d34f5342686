#pragma once

#include "assay/harness/core/tensors.hpp"
#include "assay/harness/golden/hdf5/hdf5_file.hpp"

namespace assay {

/// A tensor in a file, which can be read in parts.
struct StoredTensor {
  Shape shape;
  /// The type nearest to the stored one.
  at::ScalarType dtype = at::kFloat;
  /// The box of that extent whose first element has the index `origin`, on the CPU. The file must still be open.
  std::function<at::Tensor(const Shape& origin, const Shape& extent)> read_box;

  [[nodiscard]] at::Tensor read() const { return read_box(Shape(shape.size(), 0), shape); }
};

/// Reads datasets as tensors.
class Hdf5Reader : public Hdf5File {
 public:
  using Hdf5File::Hdf5File;

  [[nodiscard]] StoredTensor open_tensor(const std::string& dataset) const;

  /// On the CPU, in the type nearest to the stored one.
  [[nodiscard]] at::Tensor read(const std::string& dataset) const;
};

}  // namespace assay
