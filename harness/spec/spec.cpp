#include "assay/harness/spec/spec.hpp"

#include "assay/harness/base/names.hpp"

namespace assay {
namespace {

constexpr auto kLayouts = names_of<Layout>("layout", {
                                                         {Layout::kContiguous, "contiguous"},
                                                         {Layout::kMisaligned, "misaligned"},
                                                         {Layout::kStrided, "strided"},
                                                         {Layout::kChannelsLast, "channels_last"},
                                                     });

}  // namespace

std::string name_of(Layout layout) { return kLayouts.name(layout); }

Layout parse_layout(std::string_view name) { return kLayouts.parse(name); }

Params Spec::complete(const Params& params) const {
  for (const Params::Entry& entry : params.entries()) {
    find_named(parameters, entry.name, name + " parameter");
  }
  Params completed;
  for (const Parameter& parameter : parameters) {
    const bool given = params.has(parameter.name);
    require(given || !parameter.fallback.empty(), name, " needs the parameter '", parameter.name,
            "': ", parameter.help);
    completed.set(parameter.name, given ? params.text(parameter.name) : parameter.fallback);
  }
  return completed;
}

Problem Spec::make_problem(const Params& params) const {
  Problem made = problem(complete(params));
  made.validate(name);
  return made;
}

std::string Spec::why_excluded(const Family& family, Precision precision, const Params& params) const {
  if (!family.fits(precision)) {
    return "its values lie outside the range of " + name_of(precision);
  }
  return exclusion ? exclusion(family, precision, complete(params)) : "";
}

const Family& Spec::family(std::string_view family_name) const { return find_named(families, family_name, "family"); }

Family& Spec::family(std::string_view family_name) { return find_named(families, family_name, "family"); }

const Candidate& Spec::candidate(std::string_view candidate_name) const {
  return find_named(candidates, candidate_name, name + " candidate");
}

}  // namespace assay
