// The harness's input families, for Python.
#include <torch/library.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "assay/harness/base/names.hpp"
#include "assay/harness/inputs/extra_families.hpp"
#include "assay/harness/inputs/generate.hpp"
#include "assay/python/bridge/description.hpp"

namespace assay::bridge {
namespace {

using Json = nlohmann::json;

std::vector<Family> all_families() {
  std::vector<Family> families = standard_families();
  std::ranges::copy(extra_families(), std::back_inserter(families));
  return families;
}

std::string describe_families(const std::string& text) {
  const Problem problem = parse_problem(text);
  Json families = Json::array();
  for (const Family& family : all_families()) {
    std::vector<std::string> excluded_at;
    for (const Precision precision : kAllPrecisions) {
      if (!family.fits(precision)) {
        excluded_at.push_back(name_of(precision));
      }
    }
    families.push_back({{"name", family.name},
                        {"applies", family.applies_to(problem)},
                        {"non_finite", family.special != Special::kNone || family.sparse_masks},
                        {"needs_float32_range", family.needs_float32_range},
                        {"excluded_at", excluded_at}});
  }
  return families.dump();
}

Tensors generate(const std::string& problem, const std::string& family, int64_t seed, at::Device device) {
  const std::vector<Family> families = all_families();
  return generate_inputs(parse_problem(problem), find_named(families, family, "family"), seed, device);
}

TORCH_LIBRARY_FRAGMENT(assay_harness, library) {  // NOLINT: LibTorch's registration macro
  library.def("families", &describe_families);
  library.def("generate", &generate);
}

}  // namespace
}  // namespace assay::bridge
