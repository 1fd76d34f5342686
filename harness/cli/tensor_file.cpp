#include "assay/harness/cli/tensor_file.hpp"

#include "assay/harness/cli/python_file.hpp"

namespace assay::cli {
namespace {

class Hdf5TensorFile final : public TensorFile {
 public:
  Hdf5TensorFile(const std::filesystem::path& path, int64_t byte_limit) : file_(path, byte_limit) {}

  [[nodiscard]] std::vector<std::string> names() const override { return file_.leaves(); }
  [[nodiscard]] std::vector<std::string> tensor_names() const override { return file_.datasets(); }
  [[nodiscard]] StoredTensor open(const std::string& name) const override { return file_.open_tensor(name); }
  [[nodiscard]] std::optional<Golden> golden() const override {
    return is_golden(file_) ? std::optional(read_golden(file_)) : std::nullopt;
  }

 private:
  Hdf5Reader file_;
};

}  // namespace

std::unique_ptr<TensorFile> open_tensor_file(const std::filesystem::path& path, int64_t byte_limit) {
  if (is_python_file(path)) {
    return open_python_file(path, byte_limit);
  }
  return std::make_unique<Hdf5TensorFile>(path, byte_limit);
}

}  // namespace assay::cli
