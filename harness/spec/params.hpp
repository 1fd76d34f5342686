#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace assay {

/// The parameters of one problem, as they are typed: "shape=2,3,8,8,8 kernel=3 ceil_mode=true".
/// The getters throw InvalidArgument, naming the parameter, if it is missing or of another kind.
class Params {
 public:
  struct Entry {
    std::string name;
    std::string value;
    bool operator==(const Entry&) const = default;
  };

  Params() = default;
  Params(const char* text) : Params(std::string_view(text)) {}  // NOLINT(misc-explicit-constructor)
  explicit Params(std::string_view text);

  [[nodiscard]] bool has(std::string_view name) const;
  [[nodiscard]] const std::string& text(std::string_view name) const;
  [[nodiscard]] std::vector<int64_t> integers(std::string_view name) const;
  [[nodiscard]] int64_t integer(std::string_view name) const;
  /// Three integers, or one that stands for all three.
  [[nodiscard]] std::array<int64_t, 3> triple(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name) const;

  Params& set(std::string_view name, std::string value);
  Params& set_integers(std::string_view name, const std::vector<int64_t>& values);
  Params& set_flag(std::string_view name, bool value);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] std::string to_string() const;
  bool operator==(const Params&) const = default;

 private:
  std::vector<Entry> entries_;
};

}  // namespace assay
