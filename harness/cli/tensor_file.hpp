// The files that `assay compare` reads.
#pragma once

#include <memory>
#include <optional>

#include "assay/harness/golden/golden.hpp"
#include "assay/harness/golden/hdf5_reader.hpp"

namespace assay::cli {

/// A file of tensors under absolute paths. Every failure is an InvalidArgument of one line that names the file.
class TensorFile {
 public:
  virtual ~TensorFile() = default;

  /// Of everything that it holds, numbers or not.
  [[nodiscard]] virtual std::vector<std::string> names() const = 0;
  /// Without those that are known to hold no numbers.
  [[nodiscard]] virtual std::vector<std::string> tensor_names() const { return names(); }
  /// The result must not outlive the file.
  [[nodiscard]] virtual StoredTensor open(const std::string& name) const = 0;
  /// If it is one. Its checksums are verified.
  [[nodiscard]] virtual std::optional<Golden> golden() const { return std::nullopt; }
};

/// The file's ending tells its format. Any that is unknown means HDF5.
std::unique_ptr<TensorFile> open_tensor_file(const std::filesystem::path& path, int64_t byte_limit);

}  // namespace assay::cli
