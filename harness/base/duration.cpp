#include "assay/harness/base/duration.hpp"

#include <cstdlib>
#include <map>

#include "assay/kernels/common/error.hpp"

namespace assay {

std::chrono::duration<double> parse_duration(const std::string& text, const char* what) {
  const std::map<std::string, double> units{{"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
  char* end = nullptr;
  const double count = std::strtod(text.c_str(), &end);
  const auto unit = units.find(*end == ' ' ? end + 1 : end);
  require(count > 0 && unit != units.end(), what, " must be a positive time, as 90, 10s, 500ms, 2min or 1h, but is '",
          text, "'");
  return std::chrono::duration<double>(count * unit->second);
}

}  // namespace assay
