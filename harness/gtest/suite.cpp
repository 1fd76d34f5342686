#include "assay/harness/gtest/suite.hpp"

#include <iostream>
#include <map>

#include "assay/harness/base/progress.hpp"
#include "assay/harness/checks/fuzz.hpp"
#include "assay/harness/core/device.hpp"
#include "assay/harness/golden/cases.hpp"
#include "assay/harness/spec/registry.hpp"

namespace assay {
namespace {

constexpr int kCpuFuzzRounds = 150;
/// Fewer, since every path runs there, and each check waits for the card many times.
constexpr int kGpuFuzzRounds = 40;

class FunctionTest : public testing::Test {
 public:
  explicit FunctionTest(std::function<void()> body) : body_(std::move(body)) {}
  void TestBody() override { body_(); }

 private:
  std::function<void()> body_;
};

/// Registered by name, because TEST_P allows no slash in one, and a case must have the same name everywhere.
void add_test(const std::string& suite, const std::string& name, const std::string& parameters,
              const std::function<void()>& body) {
  testing::RegisterTest(suite.c_str(), name.c_str(), nullptr, parameters.empty() ? nullptr : parameters.c_str(),
                        __FILE__, __LINE__, [body]() -> FunctionTest* { return new FunctionTest(body); });
}

void add_check(const Check& check) {
  add_test(check.problem_name(), check.variant_name(), check.params.to_string(), [check] {
    begin_progress(check.problem_name() + " " + check.variant_name());
    const Outcome outcome = shared_runner().run(check);
    clear_progress();
    testing::Test::RecordProperty("path", outcome.path);
    testing::Test::RecordProperty("error_over_noise", concat(outcome.ratio));
    for (const GuardResult& guard : outcome.guards) {
      if (guard.state == GuardState::kNotApplicable) {
        testing::Test::RecordProperty("guard not applicable: " + guard.name, guard.detail);
      }
    }
    report_outcome(check, outcome);
  });
}

void fuzz(const Spec& spec, at::DeviceType device) {
  const int rounds = device == at::kCUDA ? kGpuFuzzRounds : kCpuFuzzRounds;
  int passed = 0;
  begin_progress("fuzzing " + spec.name);
  for (int round = 0; round < rounds; ++round) {
    for (const Check& check : draw_checks(spec, {.devices = {device}}, round)) {
      const Outcome outcome = shared_runner().run(check);
      if (outcome.status == Status::kFailed) {
        const auto [small, its_outcome] = shrink(check, outcome, shared_runner());
        report_outcome(small, its_outcome);
        return;
      }
      if (outcome.status == Status::kSkipped || outcome.status == Status::kUnusable) {
        report_outcome(check, outcome);
        return;
      }
      passed += outcome.status == Status::kPassed ? 1 : 0;
    }
  }
  EXPECT_GE(passed, rounds / 2) << "most random problems were excluded or inconclusive";
}

void skip(const std::string& reason) { GTEST_SKIP() << reason; }

/// Says why tests were skipped, once for each reason.
void summarize_skips(const testing::UnitTest& tests) {
  std::map<std::string, int> reasons;
  for (int i = 0; i < tests.total_test_suite_count(); ++i) {
    const testing::TestSuite& suite = *tests.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      if (const testing::TestResult& result = *suite.GetTestInfo(j)->result(); result.Skipped()) {
        const std::string reason = result.GetTestPartResult(result.total_part_count() - 1).message();
        ++reasons[reason.substr(0, reason.find('\n'))];
      }
    }
  }
  for (const auto& [reason, count] : reasons) {
    std::cout << "assay: " << count << " skipped: " << reason << '\n';
  }
  if (tests.skipped_test_count() == tests.test_to_run_count()) {
    std::cout << "assay: every selected test was skipped\n";
  }
}

}  // namespace

void register_check_tests() { register_check_tests_for({}); }

void register_check_tests_for(const std::vector<std::string>& filters) {
  for (const SelectedCase& selected : select_cases(filters)) {
    std::ranges::for_each(plan_checks(selected, {}), add_check);
    const std::vector<Check> golden_checks = plan_checks(selected, {.golden_folder = default_golden_folder()});
    std::ranges::for_each(golden_checks, add_check);
    for (const at::DeviceType device : {at::kCPU, at::kCUDA}) {
      if (const auto first = std::ranges::find(golden_checks, device, &Check::device); first != golden_checks.end()) {
        Check of_reference = *first;
        of_reference.candidate.clear();
        add_check(of_reference);
      }
    }
  }
  for (const Spec& spec : specs()) {
    for (const at::DeviceType device : {at::kCPU, at::kCUDA}) {
      if (spec.draw && filters_match(filters, spec.name + "/fuzz") &&
          !draw_checks(spec, {.devices = {device}}, 0).empty()) {
        add_test(spec.name + "/fuzz", "random/" + name_of(device) + "/all/live", "",
                 [&spec, device] { fuzz(spec, device); });
      }
    }
  }
}

Runner& shared_runner() {
  static Runner runner;
  return runner;
}

void report_outcome(const Check& check, const Outcome& outcome) {
  if (outcome.status == Status::kSkipped) {
    skip("needs a GPU, but " + outcome.report);
  } else if (outcome.status == Status::kExcluded) {
    skip(concat("'", check.family, "' is excluded at ", name_of(check.precision), ": ", outcome.report));
  } else {
    EXPECT_TRUE(outcome.status == Status::kPassed)
        << check.problem_name() << (outcome.status == Status::kInconclusive ? " is inconclusive" : " failed")
        << (outcome.path.empty() ? "" : " on the path " + outcome.path) << '\n'
        << outcome.report << "\nrerun: " << check.rerun_command();
  }
}

bool skipped_without_gpu() {
  const auto& reason = why_no_gpu();
  if (reason && gpu_required()) {
    ADD_FAILURE() << "ASSAY_REQUIRE_GPU is set, but " << *reason;
  } else if (reason) {
    skip("needs a GPU, but " + *reason);
  }
  return reason.has_value();
}

int gtest_main(int argc, char** argv, void (*register_tests)()) {
  serve_if_worker();
  testing::InitGoogleTest(&argc, argv);
  try {
    require(argc == 1 || std::string_view(argv[1]) == "--help", "unknown option '", argc > 1 ? argv[1] : "", "'");
    if (register_tests != nullptr) {
      register_tests();
    }
  } catch (const InvalidArgument& error) {
    std::cerr << "assay: " << error.what() << '\n';
    return 2;
  }
  const int result = RUN_ALL_TESTS();
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  if (argc > 1 || testing::GTEST_FLAG(list_tests)) {
    return result;
  }
  if (tests.test_to_run_count() == 0) {
    std::cerr << "assay: no test matches '" << testing::GTEST_FLAG(filter) << "'\n";
    return 2;
  }
  summarize_skips(tests);
  return result;
}

}  // namespace assay
