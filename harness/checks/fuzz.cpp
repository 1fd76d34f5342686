#include "assay/harness/checks/fuzz.hpp"

#include "assay/harness/spec/registry.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

bool is_valid(const Spec& spec, const Params& params) {
  try {
    std::ignore = spec.make_problem(params);
    return true;
  } catch (const InvalidArgument&) {
    return false;
  }
}

Params draw_valid(const Spec& spec, Random& random) {
  constexpr int kMaxDraws = 1000;
  for (int draw = 0; draw < kMaxDraws; ++draw) {
    if (Params params = spec.draw(random); is_valid(spec, params)) {
      return params;
    }
  }
  throw InvalidArgument(concat(spec.name, " drew no valid parameters in ", kMaxDraws, " tries"));
}

std::vector<int64_t> integers_or_none(const Params& params, const std::string& name) {
  try {
    return params.integers(name);
  } catch (const InvalidArgument&) {
    return {};
  }
}

/// Checks that are one step simpler, the boldest first.
std::vector<Check> simpler_checks(const Spec& spec, const Check& check) {
  std::vector<Check> simpler;
  if (check.layout != Layout::kContiguous) {
    simpler.push_back(check);
    simpler.back().layout = Layout::kContiguous;
  }
  for (const Parameter& parameter : spec.parameters) {
    if (!check.params.has(parameter.name)) {
      continue;
    }
    const std::vector<int64_t> values = integers_or_none(check.params, parameter.name);
    if (values.empty() && !parameter.fallback.empty() && check.params.text(parameter.name) != parameter.fallback) {
      simpler.push_back(check);
      simpler.back().params.set(parameter.name, parameter.fallback);
    }
    for (size_t i = 0; i < values.size(); ++i) {
      for (int64_t step = values[i]; step > 0; step /= 2) {
        std::vector<int64_t> smaller = values;
        smaller[i] -= step;
        simpler.push_back(check);
        simpler.back().params.set_integers(parameter.name, smaller);
      }
    }
  }
  std::erase_if(simpler, [&spec](const Check& next) { return !is_valid(spec, next.params); });
  return simpler;
}

}  // namespace

std::vector<Check> draw_checks(const Spec& spec, const Selection& selection, uint64_t round) {
  Random random(random_bits(derive_key(selection.settings.seed, spec.name), round));
  const Case item{
      .params = draw_valid(spec, random),
      .layout = random.chance(0.7) ? Layout::kContiguous
                                   : random.pick({Layout::kMisaligned, Layout::kStrided, Layout::kChannelsLast}),
  };
  std::vector<Check> checks = plan_checks({.spec = &spec, .item = item, .named = true}, selection);
  if (!checks.empty()) {
    std::vector<std::string> families;
    for (const Family& family : spec.families) {
      if (std::ranges::find(checks, family.name, &Check::family) != checks.end()) {
        families.push_back(family.name);
      }
    }
    const std::string& family = families[random.bits() % families.size()];
    std::erase_if(checks, [&family](const Check& check) { return check.family != family; });
  }
  return checks;
}

std::pair<Check, Outcome> shrink(Check failing, Outcome outcome, Runner& runner) {
  // A crash or a hang makes each try cost seconds or minutes.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  const Spec& spec = find_spec(failing.operator_name);
  const Check original = failing;
  failing.diagnose = false;
  failing.save_folder.clear();
  for (bool shrunk = true; shrunk;) {
    shrunk = false;
    for (const Check& next : simpler_checks(spec, failing)) {
      if (std::chrono::steady_clock::now() < deadline && runner.run(next).status == Status::kFailed) {
        failing = next;
        shrunk = true;
        break;
      }
    }
  }
  failing.diagnose = original.diagnose;
  failing.save_folder = original.save_folder;
  // A race may not show again; then the original failure stands.
  Outcome again = runner.run(failing);
  return again.status == Status::kFailed ? std::pair(failing, std::move(again))
                                         : std::pair(original, std::move(outcome));
}

}  // namespace assay
