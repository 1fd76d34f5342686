// The two assertions for other people's test programs.
#include <ATen/ops/arange.h>

#include "assay/harness/golden/cases.hpp"
#include "assay/harness/gtest/matches_golden.hpp"
#include "assay/harness/gtest/matches_reference.hpp"
#include "assay/harness/spec/registry.hpp"
#include "assay/tests/support.hpp"

namespace assay {
namespace {

class MatchesReference : public DeviceTest {
 protected:
  static at::Tensor values() { return at::arange(600, at::device(device()).dtype(at::kFloat)).sin().view({20, 30}); }
  static Tensors sine(const Tensors& inputs) { return {inputs[0].sin()}; }
};

TEST_P(MatchesReference, KeepsStridesAndAlignment) {
  const at::Tensor x = values().t().slice(0, 1, 29, 2);
  const auto launch = [&x](Call& call) {
    EXPECT_EQ(call.inputs[0].strides(), x.strides());
    EXPECT_EQ(reinterpret_cast<uintptr_t>(call.inputs[0].data_ptr()) % 64, 4);
    call.outputs[0].copy_(call.inputs[0].sin());
  };
  EXPECT_TRUE(matches_reference(sine, launch, {x}));
  const auto as_if_dense = [](Call& call) {
    call.outputs[0].copy_(call.inputs[0].as_strided({14, 20}, {20, 1}).sin());
  };
  EXPECT_FALSE(matches_reference(sine, as_if_dense, {x}));
}

TEST_P(MatchesReference, TakesIntegerAndBroadcastInputs) {
  const at::Tensor rows = at::arange(5, at::device(device()).dtype(at::kLong)) * 3;
  const auto gather = [](const Tensors& in) { return Tensors{in[0].index_select(0, in[1]) + in[2], in[1] + 1}; };
  const Tensors inputs{values(), rows, values()[0].expand({5, 30})};
  EXPECT_TRUE(matches_reference(gather, [&](Call& call) { call.outputs = gather(call.inputs); }, inputs));
  const auto off_by_one = [&](Call& call) { call.outputs = {gather(call.inputs)[0], call.inputs[1] + 2}; };
  EXPECT_TRUE(contains(matches_reference(gather, off_by_one, inputs).message(), "output 1: values differ"));
}

TEST_P(MatchesReference, AnInputMayBeOverwrittenOnlyIfDeclared) {
  const at::Tensor x = values();
  const auto in_place = [](Call& call) { call.outputs = {call.inputs[0].sin_()}; };
  EXPECT_TRUE(matches_reference(sine, in_place, {x}, {.in_place = {0}}));
  EXPECT_TRUE(contains(matches_reference(sine, in_place, {x}).message(), "input '0' was changed"));
  EXPECT_TRUE(same_bits(x, values()));
}

TEST_P(MatchesReference, SaysWhichPrecisionWasMet) {
  const auto in_half = [](Call& call) { call.outputs[0].copy_(call.inputs[0].sin().to(at::kHalf)); };
  EXPECT_TRUE(contains(matches_reference(sine, in_half, {values()}).message(), "would have met fp16"));
  EXPECT_TRUE(matches_reference(sine, in_half, {values()}, {.precision = Precision::kFp16}));
}

TEST_P(MatchesReference, BadArgumentsFailWithTheCause) {
  const auto nothing = [](Call&) {};
  EXPECT_TRUE(contains(matches_reference(sine, nothing, {}).message(), "one or more tensors"));
  EXPECT_TRUE(
      contains(matches_reference(sine, nothing, {values()}, {.in_place = {3}}).message(), "overwrites input 3"));
}

ASSAY_ON_BOTH_DEVICES(MatchesReference);

/// Right, slightly off, off at one element, and with a NaN or a number that no double holds.
Tensors spoiled(const at::Tensor& right) {
  Tensors all{right, right.clone(), right.clone(), right.clone()};
  all[2].view(-1)[-1] += 1;
  if (right.is_floating_point()) {
    all[1].mul_(1.0001);
    all[3].view(-1)[0] = NAN;
  } else {
    all[3].view(-1)[9] = (int64_t{1} << 60) + 1;
  }
  return all;
}

using MatchesGolden = DeviceTest;

TEST_P(MatchesGolden, GivesTheVerdictOfTheTensorForm) {
  int failures = 0;
  for (const auto& [op, name] : {std::pair("conv_transpose3d", "small"),
                                 {"max_pool3d", "odd"},
                                 {"lstm", "odd"},
                                 {"triangle_attention", "headline"}}) {
    const std::filesystem::path path = golden_path(default_golden_folder(), op, name);
    const Golden golden = read_golden(path);
    const GoldenFile file(path);
    const Spec& spec = find_spec(op);
    const Tensors outputs =
        spec.make_problem(golden.params).reference(golden_inputs(golden, spec, at::kCPU).value_or(Tensors()));
    for (const Precision precision : golden.precisions) {
      for (size_t i = 0; i < outputs.size(); ++i) {
        const Expected expected = golden.expected_at(precision)[i];
        for (const at::Tensor& host : spoiled(outputs[i].contiguous())) {
          const at::Tensor actual = host.to(device());
          const Verdict raw =
              host.is_floating_point()
                  ? file.judge(expected.name, actual.const_data_ptr<float>(), actual.numel(), precision)
                  : file.judge(expected.name, actual.const_data_ptr<int64_t>(), actual.numel(), precision);
          EXPECT_EQ(raw.describe(), judge(host, expected, golden.rule_at(precision)).describe()) << path;
          failures += raw.grade == Grade::kFail ? 1 : 0;
        }
      }
    }
  }
  EXPECT_GE(failures, 20);
}

ASSAY_ON_BOTH_DEVICES(MatchesGolden);

TEST(GoldenFile, ReadsInputsAndNamesMistakes) {
  const std::filesystem::path path = golden_path(default_golden_folder(), "lstm", "odd");
  const GoldenFile file(path);
  std::vector<float> x = file.input<float>("x");
  EXPECT_EQ(file.input_shape("x"), (Shape{3, 5, 7}));
  EXPECT_EQ(x.at(104), read_golden(path).inputs[0].values.view(-1)[104].item<float>());
  EXPECT_TRUE(rejects([&] { return file.input<double>("x"); }, "'x' is float32"));
  EXPECT_TRUE(rejects([&] { return file.input<float>("z"); }, "has no 'z', only: x, h0, c0"));
  EXPECT_TRUE(contains(matches_golden(file, "y", x.data(), x.size()).message(), "(3, 5, 18), but 105 elements"));
  x.resize(270);
  EXPECT_TRUE(
      contains(matches_golden(file, "y", x.data(), x.size(), Precision::kBf16).message(), "only for: fp32 tf32"));
  const GoldenFile sampled(golden_path(default_golden_folder(), "max_pool3d", "headline"));
  EXPECT_TRUE(rejects([&] { return sampled.input<float>("x"); }, "assay golden export"));
}

}  // namespace
}  // namespace assay
