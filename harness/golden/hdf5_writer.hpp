#pragma once

#include <filesystem>

#include "assay/harness/core/tensors.hpp"
#include "assay/harness/golden/hdf5/hdf5_errors.hpp"
#include "assay/harness/golden/hdf5_types.hpp"

namespace assay {

/// Builds an HDF5 file in memory, and saves it in one atomic step. HDF5 itself never meets a full disk, after which it
/// cannot close a file.
class Hdf5Writer {
 public:
  Hdf5Writer();

  /// Parents must exist.
  void add_group(const std::string& group);
  void add_dataset(const std::string& dataset, const at::Tensor& values);

  void set_text(const std::string& object, const std::string& name, const std::string& value);
  void set_integers(const std::string& object, const std::string& name, const std::vector<int64_t>& values);
  void set_unsigned(const std::string& object, const std::string& name, uint64_t value);

  void save(const std::filesystem::path& path);

 private:
  template <typename Action>
  auto attempt(const Action& action) const;

  void set(const std::string& object, const std::string& name, const H5::DataType& type, const H5::DataSpace& space,
           const void* value);

  Hdf5Errors errors_;
  H5::H5File file_;
};

}  // namespace assay
