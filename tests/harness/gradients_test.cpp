// Backward passes as problems, and the rules for 16 bits.
#include "assay/harness/checks/gradients.hpp"

#include <ATen/ops/linear.h>

#include "assay/harness/base/names.hpp"
#include "assay/harness/checks/pipeline.hpp"
#include "assay/harness/golden/golden.hpp"
#include "assay/harness/golden/raw/golden_file.hpp"
#include "assay/harness/inputs/generate.hpp"
#include "assay/harness/verdict/truth.hpp"
#include "assay/tests/support.hpp"

namespace assay {
namespace {

class Gradients : public DeviceTest {
 protected:
  /// y = relu(x) wᵀ. Its backward problem has the inputs x, w and grad_y, and the outputs grad_x and grad_w.
  static Problem layer(at::ScalarType dtype) {
    return backward_of({
        .inputs = {{.name = "x", .shape = {48, 40}, .dtype = dtype, .batch_axis = 0},
                   {"w", {24, 40}, Role::kWeight, dtype, Distribution::normal(0, 0.2)}},
        .outputs = {{.name = "y", .shape = {48, 24}, .dtype = dtype, .batch_axis = 0}},
        .reference = [](const Tensors& in) { return Tensors{at::linear(in[0].relu(), in[1])}; },
    });
  }

  static Tensors by_hand(const Tensors& in, double slope_at_zero, double scale_of_dw = 1) {
    const at::Tensor x = in[0].to(at::kFloat);
    const at::Tensor upstream = in[2].to(at::kFloat);
    const at::Tensor slope = x.gt(0) + x.eq(0) * slope_at_zero;
    return {(upstream.mm(in[1].to(at::kFloat)) * slope).to(in[0].scalar_type()),
            (upstream.t().mm(x.relu()) * scale_of_dw).to(in[1].scalar_type())};
  }

  static Tensors inputs_for(const Problem& problem, const std::string& family) {
    const std::vector<Family> families = standard_families();
    return generate_inputs(problem, find_named(families, family, "family"), 0, device());
  }
};

TEST_P(Gradients, ABackwardProblemTakesUpstreamGradients) {
  const Problem problem = layer(at::kFloat);
  EXPECT_EQ(join(problem.inputs, " ", &Input::name), "x w grad_y");
  EXPECT_EQ(join(problem.outputs, " ", &Output::name), "grad_x grad_w");
  const Tensors inputs = inputs_for(problem, kNormalFamily);
  const std::vector<Expected> expected = compute_expected(problem, inputs, Precision::kFp32);
  EXPECT_EQ(worst_grade(judge(by_hand(inputs, 0), expected, {})), Grade::kPass);
  EXPECT_EQ(judge(by_hand(inputs, 0, 1.0001), expected, {})[1].grade, Grade::kFail);
  EXPECT_TRUE(rejects([&] { backward_of(problem, {.inputs = {7}}); }, "no floating-point input 7"));
}

TEST_P(Gradients, TheBackwardPassIsShakenToo) {
  const Problem problem = layer(at::kFloat);
  for (const Expected& gradient : compute_expected(problem, inputs_for(problem, kNormalFamily), Precision::kTf32)) {
    const auto share = (gradient.noise.to(at::kDouble).norm() / gradient.truth.norm()).item<double>();
    EXPECT_NEAR(std::log2(share), -11.7, 0.5) << gradient.name;
  }
}

TEST_P(Gradients, AnySubgradientIsRightAtAKink) {
  const Problem problem = layer(at::kFloat);
  const Tensors inputs = inputs_for(problem, "ties");
  const std::vector<Expected> expected = compute_expected(problem, inputs, Precision::kFp32);
  for (const double slope : {0.0, 0.5, 1.0}) {
    EXPECT_EQ(worst_grade(judge(by_hand(inputs, slope), expected, {})), Grade::kPass) << slope;
  }
  EXPECT_EQ(judge(by_hand(inputs, 1.5), expected, {})[0].breach, Breach::kSlack);
}

TEST_P(Gradients, OnePercentFailsInBfloat16AlsoInPieces) {
  Problem problem = layer(at::kBFloat16);
  const Tensors inputs = inputs_for(problem, "negative");
  inputs[0].neg_();
  for (const double piece_bytes : {0, 1}) {
    problem.piece_bytes = piece_bytes;
    const std::vector<Expected> expected = compute_expected(problem, inputs, Precision::kBf16);
    const Rule rule{.precision = Precision::kBf16};
    EXPECT_EQ(worst_grade(judge(by_hand(inputs, 0), expected, rule)), Grade::kPass);
    const Verdict scaled = judge(by_hand(inputs, 0, 1.01), expected, rule)[1];
    EXPECT_EQ(scaled.grade, Grade::kFail);
    EXPECT_NEAR(scaled.bias, 0.01, 0.001);
  }
}

TEST_P(Gradients, AGoldenKeepsSlackAndTraits) {
  const Problem problem = layer(at::kFloat);
  const Tensors inputs = inputs_for(problem, "ties");
  const Expected computed = compute_expected(problem, inputs, Precision::kBf16)[0];
  Golden golden{.operator_name = "layer", .family = "ties", .precisions = {Precision::kBf16}};
  golden.outputs.push_back({.expected = {computed.name, computed.shape, computed.dtype, computed.truth.cpu()}});
  golden.outputs[0].set(Precision::kBf16,
                        {.noise = computed.noise.cpu(), .slack = computed.slack.cpu(), .traits = computed.traits});
  const std::filesystem::path path = testing::TempDir() + concat("assay-slack-", getpid(), ".h5");
  write_golden(golden, path);
  const Expected read = read_golden(path).expected_at(Precision::kBf16)[0];
  const GoldenFile file(path);
  EXPECT_EQ(read.traits.bias_noise, computed.traits.bias_noise);
  for (const auto& [slope, scale, grade] :
       {std::tuple(1.0, 1.0, Grade::kPass), {2.0, 1.0, Grade::kFail}, {0.0, 1.01, Grade::kFail}}) {
    const at::Tensor actual = by_hand(inputs, slope)[0].cpu() * scale;
    EXPECT_EQ(judge(actual, read, golden.rule_at(Precision::kBf16)).grade, grade);
    EXPECT_EQ(file.judge("grad_x", actual.const_data_ptr<float>(), actual.numel()).grade, grade);
  }
  std::filesystem::remove(path);
}

ASSAY_ON_BOTH_DEVICES(Gradients);

}  // namespace
}  // namespace assay
