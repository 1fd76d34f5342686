// The pipeline's structured outcome, on truth and noise that are made up.
#include "assay/harness/checks/pipeline.hpp"

#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>

#include "assay/harness/checks/outcome_json.hpp"
#include "assay/tests/support.hpp"

namespace assay {
namespace {

class PipelineOutcome : public testing::Test {
 protected:
  static Tensors off_by(double error) { return {at::full({4, 50}, 1 + error)}; }

  /// The truth is all ones. The noise is 2^-24 at fp32, and 16 times as much at each looser precision.
  PipelineRequest request_for(Launcher launch, Precision required = Precision::kFp32) {
    const auto expected_at = [this](Precision precision) {
      asked_.push_back(precision);
      const double noise = std::ldexp(1, 4 * static_cast<int>(precision) - 28);
      return std::vector<Expected>{{.name = "y",
                                    .shape = {4, 50},
                                    .truth = at::ones({4, 50}, at::kDouble),
                                    .noise = precision == Precision::kExact ? at::Tensor() : at::full({4, 50}, noise)}};
    };
    return {.expected_at = expected_at, .launch = std::move(launch), .rule = {.precision = required}};
  }

  [[nodiscard]] const std::vector<Precision>& asked() const { return asked_; }

 private:
  std::vector<Precision> asked_;
};

TEST_F(PipelineOutcome, APassNeedsOneTruth) {
  const Outcome outcome = run_pipeline(request_for(already_launched(off_by(0x1p-22))));
  EXPECT_EQ(outcome.status, Status::kPassed);
  EXPECT_EQ(outcome.precision_met, Precision::kFp32);
  EXPECT_EQ(outcome.ratio, 4);
  EXPECT_EQ(asked(), std::vector{Precision::kFp32});
}

TEST_F(PipelineOutcome, AFailureNamesItsRulePlaceAndPrecision) {
  const Tensors outputs = off_by(0);
  outputs[0][2][7] += 0x1p-13;
  const Outcome outcome = run_pipeline(request_for(already_launched(outputs)));
  ASSERT_EQ(outcome.status, Status::kFailed);
  EXPECT_EQ(outcome.verdicts.at(0).breach, Breach::kLargestError);
  EXPECT_EQ(outcome.verdicts.at(0).worst.value_or(Element{}).index, (Shape{2, 7}));
  EXPECT_EQ(outcome.precision_met, Precision::kFp16);
  // One wrong element is no rounding, so the report names no precision.
  EXPECT_FALSE(outcome.looks_like_rounding);
  EXPECT_EQ(outcome.report.find("would have"), std::string::npos);
}

TEST_F(PipelineOutcome, OnlyWrongValuesAreTriedAtLooserPrecisions) {
  const Outcome outcome = run_pipeline(request_for(already_launched({at::ones({200})})));
  EXPECT_EQ(outcome.verdicts.at(0).breach, Breach::kShape);
  EXPECT_EQ(outcome.precision_met, std::nullopt);
  EXPECT_EQ(asked().size(), 1);
}

TEST_F(PipelineOutcome, TheSearchFindsTheStrictestPrecisionThatEveryRepeatMeets) {
  const auto met = [this](double first, double repeat) {
    PipelineRequest request = request_for(
        [&](const Acceptor& acceptable) {
          EXPECT_TRUE(acceptable(off_by(repeat)));
          return GuardedRun{.outputs = off_by(first)};
        },
        Precision::kBf16);
    request.strictest = Precision::kExact;
    return run_pipeline(request).precision_met;
  };
  EXPECT_EQ(met(0, 0), Precision::kExact);
  EXPECT_EQ(met(0x1p-22, 0), Precision::kFp32);
  EXPECT_EQ(met(0, 0x1p-17), Precision::kTf32);
}

TEST_F(PipelineOutcome, AWrongRepeatFailsARightFirstLaunch) {
  const Outcome outcome = run_pipeline(request_for([](const Acceptor& acceptable) {
    EXPECT_FALSE(acceptable(off_by(1)));
    return GuardedRun{.outputs = off_by(0)};
  }));
  EXPECT_EQ(outcome.status, Status::kFailed);
  EXPECT_TRUE(outcome.failures_vary);
  EXPECT_EQ(outcome.verdicts.at(0).largest_error, 1);
}

TEST_F(PipelineOutcome, InputsOnWhichTheReferenceFailsExcuseAllButDamage) {
  const auto status = [this](Guard failed, double reference_error) {
    PipelineRequest request = request_for([failed](const Acceptor& /*acceptable*/) {
      return GuardedRun{.outputs = off_by(1), .guards = {{name_of(failed), GuardState::kFailed, "planted"}}};
    });
    request.reference_outputs = [reference_error] { return off_by(reference_error); };
    return run_pipeline(request).status;
  };
  EXPECT_EQ(status(Guard::kRepeats, 1), Status::kExcluded);
  EXPECT_EQ(status(Guard::kRepeats, 0), Status::kFailed);
  EXPECT_EQ(status(Guard::kStrayWrites, 1), Status::kFailed);
  EXPECT_EQ(status(Guard::kInputs, 1), Status::kFailed);
}

TEST_F(PipelineOutcome, AUselessResultIsExcusedOnlyByAnother) {
  const auto is_excused = [this](bool extreme, double error, double reference_error) {
    PipelineRequest request = request_for(already_launched(off_by(error)));
    request.rule.extreme = extreme;
    request.reference_outputs = [reference_error] { return off_by(reference_error); };
    return run_pipeline(request).status == Status::kExcluded;
  };
  EXPECT_TRUE(is_excused(false, 0.03, 0.01));
  EXPECT_FALSE(is_excused(false, 0.05, 0.01));
  EXPECT_FALSE(is_excused(false, -1, 0.7));
  EXPECT_FALSE(is_excused(false, 0.4, 0.7));
  EXPECT_TRUE(is_excused(false, 0.7, 0.7));
  EXPECT_FALSE(is_excused(false, NAN, 0.01));
  EXPECT_TRUE(is_excused(false, NAN, NAN));

  EXPECT_TRUE(is_excused(true, 0.2, 0.001));
  EXPECT_FALSE(is_excused(true, -1, 0.1));
  EXPECT_TRUE(is_excused(true, 50, 0.5));
  EXPECT_TRUE(is_excused(true, -1, HUGE_VAL));
}

TEST_F(PipelineOutcome, OnlyAFailedLaunchIsTheCandidatesFault) {
  const Outcome outcome =
      run_pipeline(request_for([](const Acceptor&) -> GuardedRun { throw LaunchFailed("planted"); }));
  EXPECT_EQ(outcome.status, Status::kFailed);
  EXPECT_EQ(outcome.report, "the launch failed: planted");
  EXPECT_THROW(run_pipeline(request_for([](const Acceptor&) -> GuardedRun { throw std::bad_alloc(); })),
               std::bad_alloc);
}

TEST_F(PipelineOutcome, SurvivesJsonWithItsInfinities) {
  const Outcome sent = run_pipeline(request_for(already_launched(off_by(-HUGE_VAL))));
  const auto received = nlohmann::json::parse(nlohmann::json(sent).dump()).get<Outcome>();
  EXPECT_EQ(received.ratio, HUGE_VAL);
  EXPECT_EQ(received.verdicts.at(0).breach, Breach::kNonFinite);
  EXPECT_EQ(describe(received.verdicts), describe(sent.verdicts));
}

}  // namespace
}  // namespace assay
