// Known results of the transposed convolution, its errors, and its plans.
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>

#include "assay/tests/operators/convolution_support.hpp"

namespace assay::operators::conv_transpose3d {
namespace {

namespace conv = operators::conv_transpose3d;
using kernels::Accuracy;
using ConvolutionFaults = ConvolutionTest;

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

ASSAY_ON_BOTH_DEVICES(ConvolutionFaults);

class ConvolutionPlanes : public DeviceTest {};

/// Small whole numbers make both paths exact. The depth gives blocks runs of planes that begin and end anywhere.
TEST_P(ConvolutionPlanes, EveryKernelEqualsTheDirectPath) {
  if (!kernels::Target::current_gpu().is_hopper()) {
    GTEST_SKIP() << "the planes path needs a Hopper";
  }
  const auto whole = [](const Shape& shape) {
    return at::randint(-4, 5, shape, at::device(device()).dtype(at::kFloat));
  };
  for (const int64_t channels : {7, 20, 29, 45}) {
    const conv::Arguments arguments{whole({3, 22, 67, 9, 15}), whole({22, channels, 3, 2, 3}), whole({2 * channels})};
    const auto result = [&](conv::Path path, Accuracy accuracy) {
      const conv::Options options{
          .padding = {channels % 3, 1, 0}, .dilation = {1, 2, 1}, .groups = 2, .accuracy = accuracy};
      const auto plan = make_plan(arguments, options, path);
      const at::Tensor y = at::full(plan.output_shape, 0.5, at::device(device()));
      run(arguments, options, y, at::empty({plan.workspace_bytes}, y.options().dtype(at::kByte)), path);
      return y;
    };
    for (const Accuracy accuracy : {Accuracy::kTf32, Accuracy::kFp32}) {
      EXPECT_TRUE(result(conv::Path::kPlanes, accuracy).equal(result(conv::Path::kDirect, accuracy)))
          << channels << " channels";
    }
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

  const at::Tensor y = at::empty({1, 2, 4, 4, 4});
  const conv::Arguments arguments{at::empty({1, 6, 2, 2, 2}), at::empty(weight)};
  EXPECT_TRUE(rejects([&] { conv::run({arguments.input, arguments.weight, at::empty({3})}, {}, y, {}); },
                      "the bias must be float32 of shape (2,)"));
}

TEST(ConvolutionPlans, EveryBenchmarkIsTunedOnAnH100InLittleWorkspace) {
  expect_little_workspace("conv_transpose3d", [](const auto& convolution, const Params& /*params*/) {
    return kernels::conv_transpose3d::make_plan(convolution, kernels::Target::h100(), conv::Path::kWgmma);
  });
}

TEST(ConvolutionSweep, KeepsItsModelsAndDrawsTheRestFromTheSeed) {
  const auto sweep = [](uint64_t seed) { return select_cases({"conv_transpose3d/sweep"}, std::nullopt, seed); };
  const std::vector<SelectedCase> cases = sweep(1);
  ASSERT_EQ(cases.size(), 60U);
  EXPECT_EQ(cases.back().item.params, sweep(1).back().item.params);
  EXPECT_NE(cases.back().item.params, sweep(2).back().item.params);
  EXPECT_EQ(cases.front().item.params, sweep(2).front().item.params);
  for (const SelectedCase& selected : select_cases({"conv_transpose3d"})) {
    EXPECT_FALSE(selected.item.name.starts_with(kSweepPrefix));
  }
}

TEST(ConvolutionPlans, TheKindOfLayerAndTheCardPickThePath) {
  const auto path_of = [](const char* name, Precision precision,
                          const kernels::Target& target = kernels::Target::h100()) {
    const auto [spec, item, named] = select_cases({concat("conv_transpose3d/", name)}).at(0);
    const Params params = spec->complete(item.params);
    const std::vector<Input> inputs = spec->make_problem(params).inputs;
    auto problem = conv::problem_of(inputs[0].shape, inputs[1].shape, conv::options_of(params, precision));
    problem.dtype = precision == Precision::kBf16 ? kernels::DType::kBFloat16 : kernels::DType::kFloat32;
    return kernels::conv_transpose3d::make_plan(problem, target).path;
  };
  kernels::Target ampere = kernels::Target::h100();
  ampere.architecture = 80;
  for (const char* name : {"headline", "narrowing", "k357"}) {
    EXPECT_EQ(path_of(name, Precision::kTf32), conv::Path::kPlanes) << name;
    EXPECT_EQ(path_of(name, Precision::kFp32), conv::Path::kPlanes) << name;
    EXPECT_EQ(path_of(name, Precision::kTf32, ampere), conv::Path::kMma) << name;
  }
  EXPECT_EQ(path_of("unet", Precision::kBf16), conv::Path::kHalo);
  EXPECT_EQ(path_of("grouped", Precision::kTf32), conv::Path::kHalo);
  for (const char* name : {"unet", "sweep_nnunet_4"}) {
    EXPECT_EQ(path_of(name, Precision::kTf32), conv::Path::kTma) << name;
    EXPECT_EQ(path_of(name, Precision::kFp32), conv::Path::kMma) << name;
  }
  EXPECT_EQ(path_of("s2d2", Precision::kTf32), conv::Path::kWgmma);
  EXPECT_EQ(path_of("one_output", Precision::kTf32), conv::Path::kCol2im);
  EXPECT_EQ(path_of("sweep_mednext", Precision::kTf32), conv::Path::kStencil);
}

}  // namespace
}  // namespace assay::operators::conv_transpose3d
