// Names of enumerators, and lists of names in messages.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "assay/kernels/common/error.hpp"

namespace assay {

template <typename Range, typename Projection = std::identity>
std::string join(const Range& items, std::string_view separator, Projection project = {}) {
  std::ostringstream text;
  std::string_view before;
  for (const auto& item : items) {
    text << std::exchange(before, separator) << std::invoke(project, item);
  }
  return text.str();
}

/// The item whose `name` member is `name`. The error says that there is no such `what`, and lists the choices.
template <typename Range>
auto& find_named(Range& items, std::string_view name, const std::string& what) {
  const auto found = std::ranges::find_if(items, [name](const auto& item) { return item.name == name; });
  if (found == std::ranges::end(items)) {
    throw InvalidArgument(concat("unknown ", what, " '", name, "'; the choices are ",
                                 join(items, ", ", [](const auto& item) { return item.name; })));
  }
  return *found;
}

template <typename Enum>
struct Named {
  Enum value;
  std::string_view name;
};

/// A two-way table between the enumerators of `Enum` and their names.
template <typename Enum, size_t Count>
struct Names {
  std::string_view what;
  std::array<Named<Enum>, Count> entries;

  [[nodiscard]] bool has(Enum value) const {
    return std::ranges::find(entries, value, &Named<Enum>::value) != entries.end();
  }
  [[nodiscard]] std::string name(Enum value) const {
    require(has(value), "this ", what, " has no name");
    return std::string(std::ranges::find(entries, value, &Named<Enum>::value)->name);
  }
  [[nodiscard]] Enum parse(std::string_view name) const { return find_named(entries, name, std::string(what)).value; }
};

template <typename Enum, size_t Count>
// NOLINTNEXTLINE(modernize-avoid-c-arrays): only an array parameter deduces the length of a braced list
constexpr Names<Enum, Count> names_of(std::string_view what, const Named<Enum> (&entries)[Count]) {
  return {.what = what, .entries = std::to_array(entries)};
}

}  // namespace assay
