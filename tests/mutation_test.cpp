// The mutation score: every wrong variant must fail, and no honest one, on each seed.
#include <iomanip>
#include <iostream>
#include <set>

#include "assay/harness/base/names.hpp"
#include "assay/harness/base/progress.hpp"
#include "assay/harness/base/table.hpp"
#include "assay/harness/checks/selection.hpp"
#include "assay/harness/core/device.hpp"
#include "assay/harness/core/provenance.hpp"
#include "assay/harness/gtest/suite.hpp"
#include "assay/tests/variants/variant.hpp"

namespace assay::variants {
namespace {

/// Large cases take part if they are merely long, not if they need a GPU.
constexpr double kLargestBytes = 8 << 20;
constexpr double kMaxFlops = 2e7;
constexpr Tolerance kAllclose{.atol = 1e-4, .rtol = 1e-4};

/// ASSAY_MUTATION_SEEDS, or the 20 of the published score.
int seed_count() {
  const char* text = std::getenv("ASSAY_MUTATION_SEEDS");
  if (text == nullptr) {
    return 20;
  }
  char* end = nullptr;
  const long count = std::strtol(text, &end, 10);
  require(*end == '\0' && count >= 1 && count <= 1000, "ASSAY_MUTATION_SEEDS must be from 1 to 1000, but is '", text,
          "'");
  return static_cast<int>(count);
}

struct Score {
  Variant variant;
  int seeds_failed = 0;
  int allclose_seeds_failed = 0;
  int checks = 0;
  int inconclusive = 0;
  double ratio = 0;
  std::string first_failure;
};

class Mutation : public testing::Test {
 public:
  Mutation(std::string operator_name, at::DeviceType device)
      : operator_name_(std::move(operator_name)), device_(device) {}

  void TestBody() override {
    if (device_ == at::kCUDA && skipped_without_gpu()) {
      return;
    }
    for (const Variant& variant : variant_makers().at(operator_name_)()) {
      if (variant.candidate.runs_on(device_)) {
        scores_.insert({variant.candidate.name, Score{.variant = variant}});
      }
    }
    for (int seed = 0; seed < seeds_; ++seed) {
      begin_progress(concat(operator_name_, ", seed ", seed));
      run_assay(seed);
      run_allclose(seed);
    }
    clear_progress();
    print_scores();
    for (const auto& [name, score] : scores_) {
      EXPECT_EQ(score.seeds_failed, score.variant.is_wrong() ? seeds_ : 0) << name << ": " << score.first_failure;
      // An unlucky draw, which says nothing about the variant. Often, it is a family that the spec must resize.
      EXPECT_LE(score.inconclusive, score.variant.is_wrong() ? score.checks : score.checks / 200) << name;
    }
  }

 private:
  /// Each variant at its own precision, ordered so that neighbours share their truth.
  [[nodiscard]] std::vector<Check> plan(Selection selection) const {
    selection.devices = {device_};
    selection.large_on_cpu = true;
    selection.settings.diagnose = false;
    for (const auto& [name, score] : scores_) {
      selection.candidates.push_back(name);
    }
    std::vector<SelectedCase> cases = select_cases({operator_name_});
    const auto bytes = [](const SelectedCase& selected) {
      return selected.spec->make_problem(selected.item.params).tensor_bytes();
    };
    std::erase_if(cases, [&](const SelectedCase& selected) {
      return bytes(selected) > kLargestBytes || selected.spec->make_problem(selected.item.params).flops > kMaxFlops;
    });
    std::ranges::stable_sort(cases, {}, bytes);  // Most wrong variants then fall before the slow cases.
    std::vector<Check> checks = plan_checks(cases, selection);
    // On a GPU, one long sum takes one thread milliseconds. Below fp32, rounded operands hide its error.
    std::erase_if(checks, [this](const Check& check) {
      const bool large = find_named(find_spec(operator_name_).cases, check.case_name, "case").size == Size::kLarge;
      return check.precision != scores_.at(check.candidate).variant.precision ||
             (large && (device_ == at::kCUDA || check.precision > Precision::kFp32));
    });
    return checks;
  }

  /// A variant that throws or crashes is broken in a way that it was not meant to be, and scores nothing.
  static bool is_caught(const Variant& variant, const Outcome& outcome) {
    const auto caught_it = [&](const GuardResult& guard) {
      return guard.name == variant.guard && guard.state == GuardState::kFailed;
    };
    return outcome.status == Status::kFailed && !outcome.guards.empty() &&
           (variant.guard.empty() || std::ranges::any_of(outcome.guards, caught_it));
  }

  static std::string place_of(const Check& check) { return check.case_name + ", " + check.family; }

  void run_assay(uint64_t seed) {
    std::vector<Check> checks = plan({.settings = {.seed = seed}});
    // What caught a wrong variant once most likely does so again.
    std::ranges::stable_partition(
        checks, [this](const Check& check) { return scores_.at(check.candidate).first_failure == place_of(check); });
    std::set<std::string> failed;
    for (const Check& check : checks) {
      if (failed.contains(check.candidate)) {
        continue;
      }
      Score& score = scores_.at(check.candidate);
      // A GPU's time is dear, so there an honest variant meets another tenth of the checks on each seed.
      if (device_ == at::kCUDA && !score.variant.is_wrong() &&
          derive_key(0, check.case_name + check.family) % 10 != seed % 10) {
        continue;
      }
      const Outcome outcome = shared_runner().run(check);
      const bool inconclusive = outcome.status == Status::kInconclusive;
      const bool passed = outcome.status == Status::kPassed || outcome.status == Status::kExcluded || inconclusive;
      ++score.checks;
      score.inconclusive += inconclusive ? 1 : 0;
      score.ratio = std::max(score.ratio, outcome.ratio);
      if (score.variant.is_wrong() ? is_caught(score.variant, outcome) : !passed) {
        failed.insert(check.candidate);
        if (score.seeds_failed++ == 0) {
          score.first_failure =
              score.variant.is_wrong() ? place_of(check) : outcome.report + "\nrerun: " + check.rerun_command();
        }
      }
    }
  }

  /// The same cases, with stock inputs in their default layout, one launch, and a fixed tolerance.
  void run_allclose(uint64_t seed) {
    std::set<std::string> failed;
    const Check settings{.seed = seed, .tolerance = kAllclose, .guarding = Guarding::kUnguarded};
    for (const Check& check : plan({.families = {kStockFamily}, .layout = Layout::kContiguous, .settings = settings})) {
      if (!failed.contains(check.candidate) && shared_runner().run(check).status == Status::kFailed) {
        failed.insert(check.candidate);
        ++scores_.at(check.candidate).allclose_seeds_failed;
      }
    }
  }

  void print_scores() const {
    Table table({"variant", "precision", ">seeds failed", ">under allclose", ">inconclusive", ">largest ratio",
                 "first caught on"});
    std::array<int, 2> count{};
    std::array<int, 2> right{};
    std::array<int, 2> right_by_allclose{};
    for (const auto& [name, score] : scores_) {
      const bool wrong = score.variant.is_wrong();
      table.add({name, name_of(score.variant.precision), concat(score.seeds_failed),
                 concat(score.allclose_seeds_failed), wrong ? "" : concat(score.inconclusive, " of ", score.checks),
                 wrong || score.ratio == 0 ? "" : concat(std::setprecision(3), score.ratio),
                 wrong ? score.first_failure : ""});
      const size_t kind = wrong ? 1 : 0;
      const int should_fail = wrong ? seeds_ : 0;
      ++count[kind];
      right[kind] += score.seeds_failed == should_fail ? 1 : 0;
      right_by_allclose[kind] += score.allclose_seeds_failed == should_fail ? 1 : 0;
    }
    std::cout << table << "score of " << operator_name_ << " on " << name_of(device_) << ", " << seeds_
              << " seeds: " << right[1] << " of " << count[1] << " wrong ones fail (allclose: " << right_by_allclose[1]
              << "), " << right[0] << " of " << count[0] << " honest ones pass (allclose: " << right_by_allclose[0]
              << ")\n";
  }

  std::string operator_name_;
  at::DeviceType device_;
  int seeds_ = seed_count();
  std::map<std::string, Score> scores_;
};

void register_mutation_tests() {
  set_rerun_program(program_folder() / "assay_variants");
  for (const auto& [name, make] : variant_makers()) {
    for (const at::DeviceType device : {at::kCPU, at::kCUDA}) {
      if (std::ranges::any_of(make(), [device](const Variant& variant) { return variant.candidate.runs_on(device); })) {
        testing::RegisterTest(name.c_str(), ("mutation/" + name_of(device)).c_str(), nullptr, nullptr, __FILE__,
                              __LINE__, [name = name, device]() -> Mutation* { return new Mutation(name, device); });
      }
    }
  }
}

TEST(Variants, EachShippedOperatorHasEightWrongAndThreeHonest) {
  std::istringstream names(ASSAY_SHIPPED_OPERATORS);
  for (std::string name; std::getline(names, name, ',');) {
    ASSERT_TRUE(variant_makers().contains(name)) << name;
    const std::vector<Variant> all = variant_makers().at(name)();
    const auto wrong = std::ranges::count_if(all, &Variant::is_wrong);
    EXPECT_GE(wrong, 8) << name;
    EXPECT_GE(std::ssize(all) - wrong, 3) << name;
  }
}

}  // namespace
}  // namespace assay::variants

int main(int argc, char** argv) { return assay::gtest_main(argc, argv, assay::variants::register_mutation_tests); }
