#include "assay/harness/spec/params.hpp"

#include <charconv>

#include "assay/harness/base/names.hpp"

namespace assay {

Params::Params(std::string_view text) {
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    const size_t equals = word.find('=');
    require(equals != std::string::npos && equals > 0 && equals + 1 < word.size(), "'", word,
            "' is not a parameter; write name=value, with lists as 2,3,4");
    const std::string name = word.substr(0, equals);
    require(!has(name), "parameter '", name, "' is given twice");
    set(name, word.substr(equals + 1));
  }
}

bool Params::has(std::string_view name) const {
  return std::ranges::find(entries_, name, &Entry::name) != entries_.end();
}

const std::string& Params::text(std::string_view name) const { return find_named(entries_, name, "parameter").value; }

std::vector<int64_t> Params::integers(std::string_view name) const {
  const std::string& value = text(name);
  const char* const end = value.data() + value.size();
  std::vector<int64_t> numbers;
  for (const char* at = value.data();; ++at) {
    const auto [next, error] = std::from_chars(at, end, numbers.emplace_back());
    require(error == std::errc() && (next == end || *next == ','), "parameter '", name,
            "' must be whole numbers that fit 64 bits, separated by commas, but is '", value, "'");
    if (next == end) {
      return numbers;
    }
    at = next;
  }
}

int64_t Params::integer(std::string_view name) const {
  const auto numbers = integers(name);
  require(numbers.size() == 1, "parameter '", name, "' must be one number, but is '", text(name), "'");
  return numbers[0];
}

std::array<int64_t, 3> Params::triple(std::string_view name) const {
  const auto numbers = integers(name);
  if (numbers.size() == 1) {
    return {numbers[0], numbers[0], numbers[0]};
  }
  require(numbers.size() == 3, "parameter '", name, "' must be one number or three, but is '", text(name), "'");
  return {numbers[0], numbers[1], numbers[2]};
}

bool Params::flag(std::string_view name) const {
  const std::string& value = text(name);
  const bool yes = value == "true" || value == "True" || value == "1";
  require(yes || value == "false" || value == "False" || value == "0", "parameter '", name,
          "' must be true or false, but is '", value, "'");
  return yes;
}

Params& Params::set(std::string_view name, std::string value) {
  if (const auto entry = std::ranges::find(entries_, name, &Entry::name); entry != entries_.end()) {
    entry->value = std::move(value);
  } else {
    entries_.push_back({.name = std::string(name), .value = std::move(value)});
  }
  return *this;
}

Params& Params::set_integers(std::string_view name, const std::vector<int64_t>& values) {
  return set(name, join(values, ","));
}

Params& Params::set_flag(std::string_view name, bool value) { return set(name, value ? "true" : "false"); }

std::string Params::to_string() const {
  return join(entries_, " ", [](const Entry& entry) { return entry.name + "=" + entry.value; });
}

}  // namespace assay
