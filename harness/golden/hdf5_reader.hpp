#pragma once

#include "assay/harness/core/tensors.hpp"
#include "assay/harness/golden/hdf5/hdf5_file.hpp"

namespace assay {

/// Reads datasets as tensors.
class Hdf5Reader : public Hdf5File {
 public:
  using Hdf5File::Hdf5File;

  /// On the CPU, in the type nearest to the stored one.
  [[nodiscard]] at::Tensor read(const std::string& dataset) const;
};

}  // namespace assay
