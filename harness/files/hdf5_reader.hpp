#pragma once

#include <filesystem>

#include "assay/harness/core/tensors.hpp"
#include "assay/harness/files/hdf5_common.hpp"
#include "assay/harness/files/limits.hpp"

namespace assay {

/// Reads HDF5 files from any writer. Every failure is an InvalidArgument of one line that names the file and the cause.
class Hdf5Reader {
 public:
  explicit Hdf5Reader(std::filesystem::path path, int64_t byte_limit = kDatasetByteLimit);

  /// Absolute paths of all datasets of numbers, links to them included. Links that lead nowhere are passed over.
  [[nodiscard]] std::vector<std::string> datasets() const;

  [[nodiscard]] bool has(const std::string& object) const;

  /// On the CPU, in the type nearest to the stored one. A dataset without a dataspace has the shape (0,).
  [[nodiscard]] at::Tensor read(const std::string& dataset) const;

  [[nodiscard]] std::vector<std::string> attributes(const std::string& object) const;
  [[nodiscard]] bool has_attribute(const std::string& object, const std::string& name) const;
  [[nodiscard]] bool is_text(const std::string& object, const std::string& name) const;
  /// A string attribute of fixed or variable length.
  [[nodiscard]] std::string text(const std::string& object, const std::string& name) const;
  /// An attribute of whole numbers. Unsigned ones keep their bits.
  [[nodiscard]] std::vector<int64_t> integers(const std::string& object, const std::string& name) const;
  [[nodiscard]] int64_t integer(const std::string& object, const std::string& name) const;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  [[noreturn]] void fail(const std::string& cause) const;

 private:
  /// Runs `action`, and turns HDF5's exceptions into ours.
  template <typename Action>
  auto attempt(const std::string& what, const Action& action) const;

  [[nodiscard]] H5::H5File open() const;
  [[nodiscard]] H5::Attribute attribute(const std::string& object, const std::string& name) const;
  [[nodiscard]] H5I_type_t kind_of(const std::string& object) const;
  void require_filters(const H5::DataSet& dataset, const std::string& name) const;

  std::filesystem::path path_;
  int64_t byte_limit_;
  Hdf5Errors errors_;
  H5::H5File file_;
};

}  // namespace assay
