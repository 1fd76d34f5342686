// Known results of the fused deconvolution, its errors, and its plans.
#include "assay/operators/deconv_norm_pool_gelu/spec.hpp"
#include "assay/tests/operators/convolution_support.hpp"

namespace assay::operators::deconv_norm_pool_gelu {
namespace {

namespace conv = operators::conv_transpose3d;
namespace deconv = operators::deconv_norm_pool_gelu;
using kernels::Accuracy;
using DeconvFaults = ConvolutionTest;

/// The row 40000 to 40003 reaches the norm, from the input or by the offset. Each gain picks one column of a window,
/// and a shift of 10 puts the result where GELU changes nothing.
TEST_P(DeconvFaults, ALargeMeanDoesNotSpoilTheNorm) {
  const auto expect_normalized = [](float in_input, Accuracy accuracy) {
    const at::Tensor x = row({in_input, in_input + 2, 1, 1}).view({1, 2, 1, 1, 2});
    deconv::Arguments arguments{{x, row({1, 1, 0, 1}).view({2, 1, 1, 1, 2})},
                                row({40000 - in_input})[0],
                                row({2, 0, 2, 0}),
                                row({10, 10, 10, 10})};
    const deconv::Options options{.convolution = {.stride = {1, 1, 2}, .accuracy = accuracy}, .pool = {1, 1, 2}};
    expect_result(arguments, options, {10 - 1.3416, 10 + 0.4472}, 1e-4);
    arguments.gain = row({0, 2, 0, 2});
    expect_result(arguments, options, {10 - 0.4472, 10 + 1.3416}, 1e-4);
  };
  expect_normalized(40000, Accuracy::kFp32);
  expect_normalized(0, Accuracy::kFp32);
  expect_normalized(0, Accuracy::kTf32);
}

TEST_P(DeconvFaults, GeluIsTheErfForm) {
  for (const Accuracy accuracy : {Accuracy::kFp32, Accuracy::kTf32}) {
    const deconv::Arguments arguments{
        {along_width({1, 2}), along_width({1, 3})}, row({1})[0], row({0, 0, 0, 0}), row({-2.7, -2.7, 0.5, 0.5})};
    const deconv::Options options{.convolution = {.stride = {1, 1, 2}, .accuracy = accuracy}, .pool = {1, 1, 2}};
    expect_result(arguments, options, {-0.009361, 0.345731}, 1e-6);
  }
}

ASSAY_ON_BOTH_DEVICES(DeconvFaults);

TEST(DeconvErrors, NameTheirCause) {
  const Shape weight{6, 2, 3, 3, 3};
  EXPECT_TRUE(rejects([&] { deconv::output_shape({1, 6, 2, 2, 2}, weight, {.pool = {2, 5, 2}}); },
                      "smaller than the pooling kernel"));
  const at::Tensor y = at::empty({1, 2, 4, 4, 4});
  const conv::Arguments arguments{at::empty({1, 6, 2, 2, 2}), at::empty(weight)};
  EXPECT_TRUE(rejects([&] { deconv::run({arguments, at::empty({}), at::empty({2}), at::empty({4})}, {}, y, {}); },
                      "gain must be float32 of shape (4,)"));
}

TEST(DeconvPlans, EveryBenchmarkIsTunedOnAnH100InLittleWorkspace) {
  expect_little_workspace("deconv_norm_pool_gelu", [](const auto& convolution, const Params& params) {
    return kernels::deconv_norm_pool_gelu::make_plan({convolution, params.triple("pool")}, kernels::Target::h100(),
                                                     deconv::Path::kFused);
  });
}

TEST(DeconvPlans, AnyWidthAndPoolingAreTunedInTwiceTheInput) {
  const kernels::Target h100 = kernels::Target::h100();
  const conv::Options doubling{.stride = {2, 2, 2}, .padding = {1, 1, 1}, .output_padding = {1, 1, 1}};
  for (const Shape& input : {Shape{32, 32, 16, 32, 128}, Shape{1, 32, 2, 40, 1000}}) {
    const auto convolution = conv::problem_of(input, Shape{32, 64, 3, 3, 3}, doubling);
    const int64_t packed = kernels::conv_transpose3d::make_plan(convolution, h100).workspace_bytes;
    for (const int64_t pool : {1, 2, 3}) {
      const auto plan = kernels::deconv_norm_pool_gelu::make_plan({convolution, {pool, pool, pool}}, h100);
      EXPECT_EQ(plan.path, deconv::Path::kSlabs);
      EXPECT_LE(plan.workspace_bytes, 2 * sizeof(float) * element_count(input) + packed);
    }
  }
}

}  // namespace
}  // namespace assay::operators::deconv_norm_pool_gelu
