// Checks plain memory against a golden, without LibTorch.
#pragma once

#include <filesystem>
#include <memory>

#include "assay/harness/base/rules.hpp"

namespace assay {

class Hdf5File;

/// Every method throws InvalidArgument, with one line that names the cause, for a bad file, name, type or count.
class GoldenFile {
 public:
  explicit GoldenFile(const std::filesystem::path& path);

  [[nodiscard]] Shape input_shape(const std::string& name) const;
  [[nodiscard]] Shape output_shape(const std::string& name) const;

  /// Row-major. `Element` must be the input's type: float, __half, __nv_bfloat16, int64_t and so on.
  template <typename Element>
  [[nodiscard]] std::vector<Element> input(const std::string& name) const {
    const std::vector<std::byte> bytes = input_bytes(name, kind_of<Element>());
    const size_t count = bytes.size() / sizeof(Element);
    const auto* first = reinterpret_cast<const Element*>(bytes.data());
    return {first, first + count};
  }

  /// The verdict on the whole row-major output, in host or GPU memory; for the GPU's, it first waits for the device.
  /// The precision is by default the golden's strictest.
  template <typename Element>
  [[nodiscard]] Verdict judge(const std::string& name, const Element* values, size_t count,
                              std::optional<Precision> precision = std::nullopt) const {
    return judge_bytes(name, values, count, kind_of<Element>(), precision);
  }

 private:
  struct Kind {
    size_t bytes;
    bool whole_numbers;
  };

  template <typename Element>
  static constexpr Kind kind_of() {
    return {sizeof(Element), std::is_integral_v<Element>};
  }

  /// The object's group or dataset, after a check that it exists and, if a kind is given, is of it.
  [[nodiscard]] std::string find(const char* group, const std::string& name, std::optional<Kind> kind) const;
  [[nodiscard]] std::vector<std::byte> input_bytes(const std::string& name, Kind kind) const;
  [[nodiscard]] Verdict judge_bytes(const std::string& name, const void* values, size_t count, Kind kind,
                                    std::optional<Precision> precision) const;

  std::shared_ptr<const Hdf5File> file_;
};

}  // namespace assay
