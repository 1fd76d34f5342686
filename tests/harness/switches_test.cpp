// No switch of the user's reaches the truth or the noise, and each is left as it was.
#include "assay/harness/core/switches.hpp"

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <c10/util/ScopeExit.h>

#include "assay/harness/base/names.hpp"
#include "assay/harness/bench/tf32_scope.hpp"
#include "assay/harness/inputs/generate.hpp"
#include "assay/harness/verdict/plain_arithmetic.hpp"
#include "assay/harness/verdict/shake.hpp"
#include "assay/harness/verdict/truth.hpp"
#include "assay/tests/support.hpp"

namespace assay {
namespace {

class UserSwitches : public DeviceTest {
 protected:
  using Backend = at::Float32Backend;
  using Op = at::Float32Op;

  static Problem layers() {
    const auto reference = [](const Tensors& in) {
      const at::Tensor y = at::linear(in[0], in[1], in[2]);
      return Tensors{y, at::scaled_dot_product_attention(y, y, y), at::conv2d(in[0], in[3]),
                     (in[0] * 1e-39).cumsum(0) * 1e30};
    };
    const Shape shape{16, 16, 8, 64};
    const auto small = Distribution::uniform(-0.1, 0.1);
    return {.inputs = {{.name = "x", .shape = shape},
                       {.name = "w", .shape = {64, 64}, .role = Role::kWeight, .stock = small},
                       {.name = "b", .shape = {64}, .role = Role::kBias, .stock = small},
                       {.name = "taps", .shape = {16, 16, 3, 3}, .role = Role::kWeight, .stock = small}},
            .outputs = {{"linear", shape}, {"attention", shape}, {"convolution", {16, 16, 6, 62}}, {"tiny", shape}},
            .reference = reference};
  }

  static Tensors inputs() {
    const std::vector<Family> families = standard_families();
    return generate_inputs(layers(), find_named(families, kNormalFamily, "family"), 0, device());
  }

  /// What a user can read back. A getter that throws counts as an answer too.
  static std::string readings() {
    at::Context& context = at::globalContext();
    const auto read = [](const auto& getter) -> std::string {
      try {
        return concat(static_cast<int>(getter()), ' ');
      } catch (const c10::Error&) {
        return "throws ";
      }
    };
    std::string text = read([&] { return context.allowTF32CuBLAS(); }) +
                       read([&] { return context.allowTF32CuDNN(); }) +
                       read([&] { return context.float32MatmulPrecision(); });
    for (const Backend backend : {Backend::CUDA, Backend::MKLDNN}) {
      for (const Op op : {Op::ALL, Op::MATMUL, Op::CONV, Op::RNN}) {
        text += at::precision2str(context.float32Precision(backend, op)) + ' ';
      }
    }
    return concat(text, context.userEnabledCuDNN(), context.userEnabledNNPACK(), context.userEnabledMathSDP(),
                  context.deterministicAlgorithms(), at::autocast::is_autocast_enabled(GetParam()));
  }
};

TEST_P(UserSwitches, ReachNeitherTruthNorNoiseAndStayAsTheyWere) {
  at::Context& context = at::globalContext();
  const Tensors values = inputs();
  const std::vector<Expected> plain = compute_expected(layers(), values, Precision::kFp32);
  const std::map<std::string, std::function<void()>> settings{
      {"allow_tf32", [&] { context.setAllowTF32CuBLAS(true); }},
      {"no TF32 in cuDNN", [&] { context.setAllowTF32CuDNN(false); }},
      {"medium", [&] { context.setFloat32MatmulPrecision("medium"); }},
      {"fp32_precision", [&] { context.setFloat32Precision(Backend::GENERIC, Op::ALL, at::Float32Precision::TF32); }},
      {"of products", [&] { context.setFloat32Precision(Backend::CUDA, Op::MATMUL, at::Float32Precision::TF32); }},
      {"of convolutions", [&] { context.setFloat32Precision(Backend::CUDA, Op::CONV, at::Float32Precision::IEEE); }},
      {"no plain attention", [&] { context.setSDPUseMath(false); }},
      {"no NNPACK", [&] { context.setUserEnabledNNPACK(false); }},
      {"deterministic", [&] { context.setDeterministicAlgorithms(true, false); }},
      {"autocast", [] { at::autocast::set_autocast_enabled(GetParam(), true); }},
      {"flush to zero", [] { at::Context::setFlushDenormal(true); }},
  };
  const std::string at_first = readings();
  for (const auto& [name, set] : settings) {
    const SavedSwitches saved;
    const auto reset = c10::make_scope_exit([] {
      at::autocast::set_autocast_enabled(GetParam(), false);
      at::Context::setFlushDenormal(false);
    });
    set();
    const std::string before = readings();
    const std::vector<Expected> expected = compute_expected(layers(), values, Precision::kFp32);
    for (size_t i = 0; i < plain.size(); ++i) {
      EXPECT_TRUE(same_bits({expected[i].truth, expected[i].noise}, {plain[i].truth, plain[i].noise}))
          << name << ": " << plain[i].name;
    }
    for (const Precision precision : {Precision::kFp32, Precision::kTf32}) {
      const Tf32Scope scope(precision);
      EXPECT_EQ(context.allowTF32CuBLAS(), allows_tf32(precision)) << name;
      EXPECT_EQ(context.allowTF32CuDNN(), allows_tf32(precision)) << name;
    }
    EXPECT_EQ(readings(), before) << name;
  }
  EXPECT_EQ(readings(), at_first);
}

TEST_P(UserSwitches, WideProductsAreRoundedOnce) {
  const PlainArithmetic plain;
  const Reference products = [](const Tensors& in) {
    const at::Tensor rows = in[0].flatten(0, 2);
    const at::Tensor sum = rows.clone();
    sum.addmm_(rows, in[1]);
    return Tensors{at::linear(rows, in[1], in[2]), at::conv2d(in[0], in[3]), sum};
  };
  Tensors wide;
  std::ranges::transform(inputs(), std::back_inserter(wide), [](const at::Tensor& x) { return x.to(at::kDouble); });
  const Tensors truth = products(wide);
  const Tensors results = run_with_wide_products(products, inputs());
  for (size_t i = 0; i < truth.size(); ++i) {
    EXPECT_TRUE(same_bits(results[i], truth[i].to(at::kFloat))) << i;
  }
}

ASSAY_ON_BOTH_DEVICES(UserSwitches);

}  // namespace
}  // namespace assay
