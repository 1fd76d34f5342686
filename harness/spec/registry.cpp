#include "assay/harness/spec/registry.hpp"

#include <set>

#include "assay/harness/base/names.hpp"

namespace assay {
namespace {

/// Only functions are stored during static initialization, when LibTorch may not be ready.
struct Makers {
  std::vector<Spec (*)()> specs;
  std::vector<std::pair<const char*, std::vector<Candidate> (*)()>> candidates;
};

Makers& makers() {
  static Makers registered;
  return registered;
}

/// Names become parts of paths, test names and filters.
template <typename Range>
void require_plain_unique_names(const Range& items, const std::string& what) {
  std::set<std::string> seen;
  for (const auto& item : items) {
    const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    require(!item.name.empty() && std::ranges::all_of(item.name, is_plain), "the ", what, " name '", item.name,
            "' must consist of letters, digits and underscores");
    require(seen.insert(item.name).second, "the ", what, " name '", item.name, "' is used twice");
  }
}

std::vector<Spec> build_specs() {
  std::vector<Spec> all;
  for (auto* make : makers().specs) {
    all.push_back(make());
  }
  std::ranges::sort(all, {}, &Spec::name);
  for (const auto& [name, make] : makers().candidates) {
    std::ranges::move(make(), std::back_inserter(find_named(all, name, "operator").candidates));
  }
  require_plain_unique_names(all, "operator");
  for (Spec& spec : all) {
    require(spec.problem != nullptr && !spec.precisions.empty(), spec.name, " needs a problem and a precision");
    std::ranges::sort(spec.precisions);
    require_plain_unique_names(spec.cases, spec.name + " case");
    require_plain_unique_names(spec.candidates, spec.name + " candidate");
    require_plain_unique_names(spec.baselines, spec.name + " baseline");
    require_plain_unique_names(spec.families, spec.name + " family");
  }
  return all;
}

std::vector<Spec>& registry() {
  static std::vector<Spec> all = build_specs();
  return all;
}

}  // namespace

Registration::Registration(Spec (*make_spec)()) noexcept { makers().specs.push_back(make_spec); }

Registration::Registration(const char* operator_name, std::vector<Candidate> (*make_candidates)()) noexcept {
  makers().candidates.emplace_back(operator_name, make_candidates);
}

const std::vector<Spec>& specs() { return registry(); }

const Spec& find_spec(std::string_view name) { return find_named(specs(), name, "operator"); }

void add_baseline(std::string_view operator_name, Baseline baseline) {
  Spec& spec = find_named(registry(), operator_name, "operator");
  spec.baselines.push_back(std::move(baseline));
  require_plain_unique_names(spec.baselines, spec.name + " baseline");
}

}  // namespace assay
