// Known results of the two operators that begin with a transposed convolution; their errors; and their plans.
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/tensor.h>

#include "assay/harness/checks/selection.hpp"
#include "assay/operators/deconv_norm_pool_gelu/spec.hpp"
#include "assay/tests/support.hpp"

namespace assay::operators {
namespace {

namespace conv = conv_transpose3d;
namespace deconv = deconv_norm_pool_gelu;
using kernels::Accuracy;

class ConvolutionFaults : public DeviceTest {
 protected:
  static at::Tensor row(const std::vector<float>& values) { return at::tensor(values).to(device()); }
  static at::Tensor along_width(const std::vector<float>& values) { return row(values).view({1, 1, 1, 1, -1}); }

  /// On the planned and the direct path.
  template <typename Arguments, typename Options>
  static void expect_result(const Arguments& arguments, const Options& options, const std::vector<float>& values,
                            double error = 0) {
    using Path = decltype(make_plan(arguments, options).path);
    for (const std::optional<Path> path : {std::optional<Path>(), std::optional(Path::kDirect)}) {
      const auto plan = make_plan(arguments, options, path);
      const at::Tensor y = at::full(plan.output_shape, 77.0, at::device(device()));
      run(arguments, options, y, at::empty({plan.workspace_bytes}, y.options().dtype(at::kByte)), path);
      ASSERT_EQ(y.numel(), std::ssize(values));
      EXPECT_TRUE(y.flatten().allclose(row(values), 0, error)) << name_of(plan.path) << ": " << y;
    }
  }
};

TEST_P(ConvolutionFaults, OutputPaddingTakesRealTaps) {
  for (const Accuracy accuracy : {Accuracy::kFp32, Accuracy::kTf32}) {
    const conv::Options options{
        .stride = {1, 1, 2}, .padding = {0, 0, 1}, .output_padding = {0, 0, 1}, .accuracy = accuracy};
    expect_result(conv::Arguments{along_width({1, 2}), along_width({1, 10, 100})}, options, {10, 102, 20, 200});
  }
}

TEST_P(ConvolutionFaults, Fp32KeepsTheLowBitsOfBothOperands) {
  const at::Tensor fine = at::full({64}, 1 + 0x1p-12, at::device(device()));
  const at::Tensor ones = at::ones({64}, fine.options());
  expect_result(conv::Arguments{fine.view({1, 64, 1, 1, 1}), ones.view({64, 1, 1, 1, 1})}, conv::Options{},
                {64.015625});
  expect_result(conv::Arguments{ones.view({1, 64, 1, 1, 1}), fine.view({64, 1, 1, 1, 1})}, conv::Options{},
                {64.015625});
}

TEST_P(ConvolutionFaults, AnEmptyBatchKeepsItsShape) {
  const conv::Arguments arguments{at::empty({0, 2, 4, 4, 4}, device()), at::ones({2, 3, 3, 3, 3}, device())};
  const conv::Options options{.stride = {2, 2, 2}};
  EXPECT_EQ(conv::output_shape(arguments.input.sizes(), arguments.weight.sizes(), options), (Shape{0, 3, 9, 9, 9}));
  expect_result(arguments, options, {});
}

/// The row 40000 to 40003 reaches the norm, from the input or by the offset. Each gain picks one column of a window,
/// and a shift of 10 puts the result where GELU changes nothing.
TEST_P(ConvolutionFaults, ALargeMeanDoesNotSpoilTheNorm) {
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

TEST_P(ConvolutionFaults, GeluIsTheErfForm) {
  for (const Accuracy accuracy : {Accuracy::kFp32, Accuracy::kTf32}) {
    const deconv::Arguments arguments{
        {along_width({1, 2}), along_width({1, 3})}, row({1})[0], row({0, 0, 0, 0}), row({-2.7, -2.7, 0.5, 0.5})};
    const deconv::Options options{.convolution = {.stride = {1, 1, 2}, .accuracy = accuracy}, .pool = {1, 1, 2}};
    expect_result(arguments, options, {-0.009361, 0.345731}, 1e-6);
  }
}

ASSAY_ON_BOTH_DEVICES(ConvolutionFaults);

class ConvolutionPlanes : public DeviceTest {};

/// Small whole numbers make both paths exact. The depth gives blocks runs of planes that begin and end anywhere.
TEST_P(ConvolutionPlanes, EveryKernelEqualsTheDirectPath) {
  if (kernels::Target::current_gpu().architecture != kernels::Target::h100().architecture) {
    GTEST_SKIP() << "the planes path needs a Hopper";
  }
  const auto whole = [](const Shape& shape) {
    return at::randint(-4, 5, shape, at::device(device()).dtype(at::kFloat));
  };
  for (const int64_t channels : {7, 20, 29, 45}) {
    const conv::Arguments arguments{whole({3, 22, 67, 9, 15}), whole({22, channels, 3, 2, 3}), whole({2 * channels})};
    const conv::Options options{
        .padding = {channels % 3, 1, 0}, .dilation = {1, 2, 1}, .groups = 2, .accuracy = Accuracy::kTf32};
    const auto result = [&](conv::Path path) {
      const auto plan = make_plan(arguments, options, path);
      const at::Tensor y = at::full(plan.output_shape, 0.5, at::device(device()));
      run(arguments, options, y, at::empty({plan.workspace_bytes}, y.options().dtype(at::kByte)), path);
      return y;
    };
    EXPECT_TRUE(result(conv::Path::kPlanes).equal(result(conv::Path::kDirect))) << channels << " channels";
  }
}

ASSAY_ON_GPU(ConvolutionPlanes);

TEST(ConvolutionErrors, NameTheirCause) {
  const auto shape_of = [](const Shape& weight, const conv::Options& options) {
    return [=] { conv::output_shape({1, 6, 2, 2, 2}, weight, options); };
  };
  const Shape weight{6, 2, 3, 3, 3};
  EXPECT_TRUE(rejects(shape_of({5, 2, 3, 3, 3}, {}), "needs a weight of shape (6, out_channels / groups, D, H, W)"));
  EXPECT_TRUE(rejects(shape_of(weight, {.groups = 4}), "in_channels must be positive and divisible by groups"));
  EXPECT_TRUE(rejects(shape_of(weight, {.groups = 0}), "groups must be positive"));
  EXPECT_TRUE(rejects(shape_of(weight, {.stride = {1, 0, 1}}), "stride must be between 1 and"));
  EXPECT_TRUE(rejects(shape_of(weight, {.output_padding = {0, 0, 1}}), "smaller than either stride or dilation"));
  EXPECT_TRUE(rejects(shape_of(weight, {.padding = {2, 0, 0}}), "output size is too small"));
  EXPECT_TRUE(rejects([&] { deconv::output_shape({1, 6, 2, 2, 2}, weight, {.pool = {2, 5, 2}}); },
                      "smaller than the pooling kernel"));

  const at::Tensor y = at::empty({1, 2, 4, 4, 4});
  const conv::Arguments arguments{at::empty({1, 6, 2, 2, 2}), at::empty(weight)};
  EXPECT_TRUE(rejects([&] { conv::run({arguments.input, arguments.weight, at::empty({3})}, {}, y, {}); },
                      "the bias must be float32 of shape (2,)"));
  EXPECT_TRUE(rejects([&] { deconv::run({arguments, at::empty({}), at::empty({2}), at::empty({4})}, {}, y, {}); },
                      "gain must be float32 of shape (4,)"));
}

TEST(ConvolutionPlans, EveryBenchmarkIsTunedOnAnH100InLittleWorkspace) {
  for (const SelectedCase& selected : select_cases({"conv_transpose3d", "deconv_norm_pool_gelu"}, Size::kLarge)) {
    const Params params = selected.spec->complete(selected.item.params);
    const Problem problem = selected.spec->make_problem(params);
    for (const Precision precision : selected.spec->precisions) {
      const auto convolution =
          conv::problem_of(problem.inputs[0].shape, problem.inputs[1].shape, conv::options_of(params, precision));
      const kernels::Target h100 = kernels::Target::h100();
      const int64_t workspace =
          params.has("pool")
              ? kernels::deconv_norm_pool_gelu::make_plan({convolution, params.triple("pool")}, h100,
                                                          deconv::Path::kFused)
                    .workspace_bytes
              : kernels::conv_transpose3d::make_plan(convolution, h100, conv::Path::kWgmma).workspace_bytes;
      EXPECT_LT(workspace, sizeof(float) * element_count(problem.inputs[0].shape)) << selected.name();
    }
  }
}

TEST(ConvolutionPlans, FewOutputChannelsAtTf32GoPlaneByPlane) {
  const auto path_of = [](const char* name, Precision precision) {
    const auto [spec, item, named] = select_cases({concat("conv_transpose3d/", name)}).at(0);
    const Params params = spec->complete(item.params);
    const std::vector<Input> inputs = spec->make_problem(params).inputs;
    const auto problem = conv::problem_of(inputs[0].shape, inputs[1].shape, conv::options_of(params, precision));
    return kernels::conv_transpose3d::make_plan(problem, kernels::Target::h100()).path;
  };
  for (const char* name : {"headline", "narrowing", "k357", "small", "planes_padded", "planes_grouped"}) {
    EXPECT_EQ(path_of(name, Precision::kTf32), conv::Path::kPlanes) << name;
    EXPECT_EQ(path_of(name, Precision::kFp32), conv::Path::kWgmma) << name;
  }
  for (const char* name : {"s2d2", "deep", "many_channels"}) {
    EXPECT_EQ(path_of(name, Precision::kTf32), conv::Path::kWgmma) << name;
  }
}

TEST(ConvolutionPlans, AnyWidthAndPoolingAreTunedInTwiceTheInput) {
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
}  // namespace assay::operators
