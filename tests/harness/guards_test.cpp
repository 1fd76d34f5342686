// Buffers and the guards' bookkeeping. The mutation tests show that each guard catches its fault.
#include "assay/harness/guards/guards.hpp"

#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>

#include "assay/harness/base/names.hpp"
#include "assay/harness/checks/selection.hpp"
#include "assay/tests/support.hpp"

namespace assay {
namespace {

class Guards : public DeviceTest {
 protected:
  /// Runs a candidate for "copy four numbers", and accepts results within 0.1.
  static std::vector<GuardResult> guards_of(Candidate candidate) {
    const Problem problem{.inputs = {{.name = "x", .shape = {4}}}, .outputs = {{.name = "y", .shape = {4}}}};
    const Tensors inputs{at::arange(4, at::device(device()).dtype(at::kFloat))};
    candidate.route = [](const Call&) { return Route{.workspace_bytes = 16}; };
    return run_guarded({.problem = problem, .candidate = candidate, .inputs = inputs, .device = device()},
                       [&](const Tensors& outputs) { return outputs[0].allclose(inputs[0], 0, 0.1); })
        .guards;
  }

  static std::string in_state(const std::vector<GuardResult>& guards, GuardState state) {
    std::vector<GuardResult> matching;
    std::ranges::copy_if(guards, std::back_inserter(matching),
                         [state](const GuardResult& guard) { return guard.state == state; });
    return join(matching, ", ", &GuardResult::name);
  }

  static void copy(Call& call) { call.outputs[0].copy_(call.inputs[0]); }
};

TEST_P(Guards, FillsMeanTheSameInEveryFloatType) {
  for (const at::ScalarType dtype : {at::kHalf, at::kBFloat16, at::kFloat, at::kDouble}) {
    const Buffer buffer({3}, dtype, {.strides = {1}}, device(), true);
    buffer.fill_inside(Fill::kNan);
    EXPECT_TRUE(buffer.tensor().isnan().all().item<bool>());
    buffer.fill_inside(Fill::kHuge);
    EXPECT_TRUE((buffer.tensor().isfinite() & (buffer.tensor() > 6e4)).all().item<bool>());
    buffer.fill_inside(Fill::kHugeNegative);
    EXPECT_TRUE((buffer.tensor().isfinite() & (buffer.tensor() < -6e4)).all().item<bool>());
  }
}

TEST_P(Guards, LayoutsAreWhatTheyClaim) {
  for (const bool red_zones : {false, true}) {
    const auto tensor = [&](Layout layout) {
      return Buffer({2, 3, 4, 5}, at::kFloat, placement_for({2, 3, 4, 5}, layout), device(), red_zones).tensor();
    };
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor(Layout::kContiguous).data_ptr()) % 64, 0);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor(Layout::kMisaligned).data_ptr()) % 64, 4);
    EXPECT_TRUE(tensor(Layout::kChannelsLast).is_contiguous(at::MemoryFormat::ChannelsLast));
    EXPECT_EQ(tensor(Layout::kStrided).strides().vec(), (Shape{136, 45, 11, 2}));
  }
}

TEST_P(Guards, WritesAreSeenBeforeBetweenAndBehind) {
  for (const int64_t element : {-1, 1, 5, 4000}) {
    Buffer buffer({3}, at::kFloat, placement_for({3}, Layout::kStrided), device(), true);
    buffer.fill_around(Fill::kNan);
    buffer.tensor().zero_();
    EXPECT_EQ(buffer.first_stray_write(), std::nullopt);
    buffer.tensor().as_strided({1}, {1}, buffer.tensor().storage_offset() + element).zero_();
    EXPECT_EQ(buffer.first_stray_write(), 4 * element);
  }
}

TEST_P(Guards, ThoseThatCannotApplySaySo) {
  EXPECT_EQ(in_state(guards_of({.run = copy}), GuardState::kFailed), "");
  EXPECT_EQ(in_state(guards_of({.run = copy}), GuardState::kNotApplicable), device().is_cuda() ? "" : "stream, graph");
  EXPECT_EQ(in_state(guards_of({.run = copy, .synchronizes = true}), GuardState::kNotApplicable), "stream, graph");
}

TEST_P(Guards, TheWorkspaceIsGuardedToo) {
  const auto overruns = [](Call& call) {
    copy(call);
    call.workspace.as_strided({17}, {1}).zero_();
  };
  const std::vector<GuardResult> guards = guards_of({.run = overruns});
  EXPECT_EQ(in_state(guards, GuardState::kFailed), "stray writes");
  EXPECT_TRUE(contains(find_named(guards, "stray writes", "guard").detail, "0 bytes past the end of the workspace"));
}

TEST_P(Guards, AChangedInputIsNamedAmongOthers) {
  const Problem problem{.inputs = {{.name = "a", .shape = {3}},
                                   {.name = "b", .shape = {}, .dtype = at::kHalf},
                                   {.name = "large", .shape = {300000}},
                                   {.name = "c", .shape = {2, 5}, .dtype = at::kBool}}};
  Tensors inputs;
  for (const Input& input : problem.inputs) {
    inputs.push_back(at::ones(input.shape, at::device(device()).dtype(input.dtype)));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Candidate candidate{.run = [i](Call& call) { call.inputs[i].view(-1)[-1].zero_(); }};
    Rig rig({.problem = problem, .candidate = candidate, .inputs = inputs, .device = device()});
    rig.reset(Fill::kHuge, Fill::kNan);
    rig.load_inputs();
    EXPECT_EQ(rig.changed_input(), "");
    std::ignore = rig.launch();
    EXPECT_EQ(rig.changed_input(), "input '" + problem.inputs[i].name + "'");
    EXPECT_EQ(rig.stray_write(), "");
  }
}

TEST_P(Guards, AtomicsAreHeldToTheToleranceOnEveryRepeat) {
  const auto drifting = [](double step) {
    return [step, launches = std::make_shared<int>(0)](Call& call) {
      call.outputs[0].copy_(call.inputs[0] + step * (*launches)++);
    };
  };
  EXPECT_EQ(in_state(guards_of({.run = drifting(0.001)}), GuardState::kFailed), "repeats");
  EXPECT_EQ(in_state(guards_of({.run = drifting(0.001), .uses_atomics = true}), GuardState::kFailed), "");
  EXPECT_EQ(in_state(guards_of({.run = drifting(0.06), .uses_atomics = true}), GuardState::kFailed), "repeats");
  EXPECT_NE(in_state(guards_of({.run = drifting(0.03), .uses_atomics = true}), GuardState::kFailed), "");
}

TEST_P(Guards, EachResultOfAtomicsGetsOneVerdict) {
  const Problem problem{.inputs = {{.name = "x", .shape = {1}}}, .outputs = {{.name = "y", .shape = {1}}}};
  const Tensors inputs{at::ones({1}, device())};
  int launches = 0;
  const Candidate counting{.run = [&](Call& call) { call.outputs[0].fill_(launches++); }, .uses_atomics = true};
  std::vector<int> judged;
  run_guarded({.problem = problem, .candidate = counting, .inputs = inputs, .device = device()},
              [&](const Tensors& outputs) {
                judged.push_back(outputs[0].item<int>());
                return true;
              });
  // The very first launch is on other values.
  for (int launch = 1; launch < launches; ++launch) {
    EXPECT_EQ(std::ranges::count(judged, launch), 1) << launch;
  }
  EXPECT_GE(launches, 5);
}

ASSAY_ON_BOTH_DEVICES(Guards);

class Headlines : public DeviceTest {};

TEST_P(Headlines, CheckOnA24GigabyteCard) {
  for (const Check& check :
       plan_checks(select_cases({"*/headline"}), {.families = {kNormalFamily}, .devices = {at::kCUDA}})) {
    const Outcome outcome = run_check(check);
    report_outcome(check, outcome);
    // The rest is for the CUDA context and the allocator's rounding.
    EXPECT_LT(outcome.peak_gpu_bytes, 20e9) << check.problem_name();
  }
}

ASSAY_ON_GPU(Headlines);

}  // namespace
}  // namespace assay
