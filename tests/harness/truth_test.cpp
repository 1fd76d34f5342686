// Truth and noise for references of many kinds.
#include "assay/harness/verdict/truth.hpp"

#include <ATen/ops/conv_transpose3d.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rms_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <cmath>

#include "assay/harness/base/names.hpp"
#include "assay/harness/inputs/generate.hpp"
#include "assay/tests/support.hpp"

namespace assay {
namespace {

using enum Precision;

Input weight(const char* name, const Shape& shape) {
  return {.name = name, .shape = shape, .role = Role::kWeight, .stock = Distribution::uniform(-0.2, 0.2)};
}

Problem problem_of(std::vector<Input> inputs, const Shape& shape,
                   const std::function<at::Tensor(const Tensors&)>& compute) {
  return {.inputs = std::move(inputs),
          .outputs = {{.name = "y", .shape = shape}},
          .reference = [compute](const Tensors& in) { return Tensors{compute(in)}; }};
}

Problem matmul(int64_t terms) {
  return problem_of({{.name = "x", .shape = {16, terms}}, weight("w", {terms, 16})}, {16, 16},
                    [](const Tensors& in) { return in[0].matmul(in[1]); });
}

class Truth : public DeviceTest {
 protected:
  static Tensors inputs_of(const Problem& problem, const std::string& family = kNormalFamily) {
    const std::vector<Family> families = standard_families();
    return generate_inputs(problem, find_named(families, family, "family"), 0, device());
  }

  /// The rms noise as a share of the rms truth, in bits.
  static double noise_bits(const Problem& problem, Precision precision) {
    const Expected expected = compute_expected(problem, inputs_of(problem), precision)[0];
    return std::log2((expected.noise.to(at::kDouble).norm() / expected.truth.norm()).item<double>());
  }
};

TEST_P(Truth, NoiseFollowsThePrecision) {
  EXPECT_NEAR(noise_bits(matmul(64), kFp32), -22.3, 1);
  EXPECT_NEAR(noise_bits(matmul(64), kTf32), -11.7, 0.3);
  EXPECT_NEAR(noise_bits(matmul(64), kFp16), -11.4, 0.3);
  EXPECT_NEAR(noise_bits(matmul(64), kBf16), -8.4, 0.3);
  EXPECT_TRUE(compute_expected(matmul(64), inputs_of(matmul(64)), kExact)[0].is_exact());
}

TEST_P(Truth, LongSumsGetRoomForASerialLoop) { EXPECT_NEAR(noise_bits(matmul(65536), kFp32), -19.2, 1); }

TEST_P(Truth, TheHookFindsProductsInsideCompositeOperators) {
  const Input x{.name = "x", .shape = {2, 3, 16, 8}};
  const std::map<std::string, Problem> problems{
      {"convolution",
       problem_of({{.name = "x", .shape = {1, 4, 3, 4, 5}}, weight("w", {4, 3, 3, 3, 3})}, {1, 3, 7, 9, 11},
                  [](const Tensors& in) { return at::conv_transpose3d(in[0], in[1], {}, 2); })},
      {"attention",
       problem_of({x}, x.shape,
                  [](const Tensors& in) { return at::scaled_dot_product_attention(in[0], in[0], in[0]); })},
      {"lstm",
       problem_of(
           {{.name = "x", .shape = {9, 2, 8}}, weight("h", {1, 2, 8}), weight("wi", {32, 8}), weight("wh", {32, 8})},
           {9, 2, 8},
           [](const Tensors& in) {
             return std::get<0>(at::lstm(in[0], {in[1], in[1]}, {in[2], in[3]}, false, 1, 0, false, false, false));
           })},
  };
  for (const auto& [name, problem] : problems) {
    EXPECT_LT(noise_bits(problem, kFp32), -19.5) << name;
    EXPECT_NEAR(noise_bits(problem, kTf32), -11.7, 1.2) << name;
  }
}

TEST_P(Truth, SmallIntegersMakeSumsOfProductsExact) {
  Problem problem = matmul(64);
  const Tensors inputs = inputs_of(problem, "integers");
  EXPECT_FALSE(compute_expected(problem, inputs, kBf16, true)[0].is_exact());
  problem.outputs[0].sums_products = true;
  EXPECT_TRUE(compute_expected(problem, inputs, kBf16, true)[0].is_exact());
}

TEST_P(Truth, AnOutputMayBeNanWhereItSawAnInfinity) {
  const Problem problem =
      problem_of({{.name = "x", .shape = {100}}}, {100}, [](const Tensors& in) { return in[0].sigmoid(); });
  const Tensors inputs = inputs_of(problem, "infinity");
  const Expected expected = compute_expected(problem, inputs, kFp32)[0];
  EXPECT_TRUE(expected.truth.isfinite().all().item<bool>());
  EXPECT_TRUE(expected.may_be_nonfinite.equal(inputs[0].isinf()));
}

TEST_P(Truth, OverflowOfTheFormatIsInconclusive) {
  const Problem problem = matmul(8);
  const Tensors inputs = inputs_of(problem, "huge");
  const Tensors right = problem.reference(inputs);
  EXPECT_EQ(worst_grade(judge(right, compute_expected(problem, inputs, kFp16), {.precision = kFp16})),
            Grade::kInconclusive);
  EXPECT_EQ(worst_grade(judge(right, compute_expected(problem, inputs, kBf16), {.precision = kBf16})), Grade::kPass);
}

TEST_P(Truth, SixteenBitTensorsGetTheirOwnRounding) {
  const Input x{.name = "x", .shape = {16, 256}, .dtype = at::kBFloat16};
  Problem problem = problem_of({x}, x.shape, [](const Tensors& in) { return at::rms_norm(in[0], {256}, {}, 1e-6); });
  problem.outputs[0].dtype = at::kBFloat16;
  const Tensors inputs = inputs_of(problem);
  const std::vector<Expected> expected = compute_expected(problem, inputs, kBf16);
  const at::Tensor honest = problem.reference(inputs)[0];
  const Rule rule{.precision = kBf16, .signed_normal = true};
  EXPECT_EQ(worst_grade(judge({honest}, expected, rule)), Grade::kPass);
  EXPECT_EQ(worst_grade(judge({honest * 1.02}, expected, rule)), Grade::kFail);
}

TEST_P(Truth, ALargeProblemIsTakenInPiecesWithTheSameResult) {
  int64_t largest_batch = 0;
  Problem problem = problem_of({{.name = "x", .shape = {8, 7}, .batch_axis = 1}, weight("w", {3, 8})}, {7, 3},
                               [&](const Tensors& in) {
                                 largest_batch = std::max(largest_batch, in[0].size(1));
                                 return in[1].mm(in[0]).t();
                               });
  problem.outputs[0].batch_axis = 0;
  const Tensors inputs = inputs_of(problem, "infinity");
  const Expected whole = compute_expected(problem, inputs, kFp32)[0];
  largest_batch = 0;
  problem.scratch_elements = 1e8;
  const Expected pieced = compute_expected(problem, inputs, kFp32)[0];
  EXPECT_EQ(largest_batch, 2);
  EXPECT_TRUE(pieced.truth.allclose(whole.truth, 1e-12, 1e-14, /*equal_nan=*/true));
  EXPECT_TRUE(pieced.may_be_nonfinite.equal(whole.may_be_nonfinite));
  EXPECT_NEAR((pieced.noise.sum() / whole.noise.sum()).item<double>(), 1, 0.3);
}

TEST_P(Truth, LargeWeightsAloneMakeNoPieces) {
  constexpr int64_t kWidth = 6000;
  int calls = 0;
  Problem problem = problem_of({{.name = "x", .shape = {4, kWidth}, .batch_axis = 0}, weight("w", {kWidth, kWidth})},
                               {4, kWidth}, [&](const Tensors& in) {
                                 ++calls;
                                 return in[0].mm(in[1]);
                               });
  problem.outputs[0].batch_axis = 0;
  const at::Tensor ones = at::ones({kWidth, kWidth}, device());
  EXPECT_TRUE(compute_expected(problem, {ones.narrow(0, 0, 4), ones}, kExact)[0].truth.eq(kWidth).all().item<bool>());
  EXPECT_EQ(calls, 1);
}

TEST_P(Truth, AReferenceMayWorkInPlaceButMustKeepItsWord) {
  const Input x{.name = "x", .shape = {5}};
  const Problem in_place = problem_of({x}, {5}, [](const Tensors& in) { return in[0].tanh_(); });
  const Tensors inputs = inputs_of(in_place);
  compute_expected(in_place, inputs, kFp32);
  EXPECT_TRUE(same_bits(inputs, inputs_of(in_place)));

  const Problem narrowing = problem_of({x}, {5}, [](const Tensors& in) { return in[0].to(at::kFloat); });
  EXPECT_TRUE(rejects([&] { compute_expected(narrowing, inputs, kFp32); }, "as float32 for float64 inputs"));
  const Problem misshapen = problem_of({x}, {4}, [](const Tensors& in) { return in[0]; });
  EXPECT_TRUE(
      rejects([&] { compute_expected(misshapen, inputs, kFp32); }, "the shape (5,), but the problem declares (4,)"));
}

ASSAY_ON_BOTH_DEVICES(Truth);

}  // namespace
}  // namespace assay
