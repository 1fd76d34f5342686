#pragma once

#include <filesystem>

#include "assay/harness/base/shape.hpp"
#include "assay/harness/golden/hdf5/hdf5_errors.hpp"
#include "assay/harness/golden/hdf5/limits.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {

/// The first few names, for a message.
std::string list_datasets(std::vector<std::string> names);

void require_within_limit(const std::string& dataset, double bytes, int64_t byte_limit);

/// An HDF5 file from any writer, open for reading. Every failure is an InvalidArgument of one line that names the file
/// and the cause.
class Hdf5File {
 public:
  explicit Hdf5File(std::filesystem::path path, int64_t byte_limit = kDatasetByteLimit);

  /// Absolute paths of all datasets and links to them, readable or not, and of links that lead nowhere.
  [[nodiscard]] std::vector<std::string> leaves() const;
  /// Those of the leaves that are datasets of numbers.
  [[nodiscard]] std::vector<std::string> datasets() const;

  [[nodiscard]] bool has(const std::string& object) const;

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

  /// Runs `action`, and turns HDF5's exceptions into ours.
  template <typename Action>
  [[nodiscard]] auto attempt(const std::string& what, const Action& action) const {
    try {
      return action();
    } catch (const H5::Exception& exception) {
      fail_to_read(what, errors_.cause().empty() ? exception.getDetailMsg() : errors_.cause());
    }
  }

  /// A dataset of numbers or booleans.
  [[nodiscard]] H5::DataSet open_dataset(const std::string& dataset,
                                         const H5::DSetAccPropList& access = H5::DSetAccPropList::DEFAULT) const;

  /// Fails if the dataset is over the limit or needs a missing filter. One without a dataspace has the shape (0,).
  [[nodiscard]] Shape readable_shape(const H5::DataSet& stored, const std::string& dataset, size_t element_bytes) const;

 private:
  [[noreturn]] void fail_to_read(const std::string& what, const std::string& cause) const;
  [[nodiscard]] H5::H5File open_with_any_lock() const;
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
