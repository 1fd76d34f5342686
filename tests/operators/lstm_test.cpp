// Known results of lstm, its errors, and its workspace.
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDAGuard.h>

#include <cmath>

#include "assay/harness/core/device.hpp"
#include "assay/harness/inputs/generate.hpp"
#include "assay/harness/spec/registry.hpp"
#include "assay/kernels/lstm/recurrent.hpp"
#include "assay/operators/lstm/layers_binding.hpp"
#include "assay/operators/lstm/spec.hpp"
#include "assay/tests/support.hpp"

namespace assay::operators::lstm {
namespace {

Tensors results_of(const Arguments& arguments, const Options& options) {
  const Plan plan = make_plan(arguments, options);
  const auto floats = arguments.input.options();
  Tensors outputs;
  for (const Shape& shape : output_shapes(plan.problem)) {
    outputs.push_back(at::full(shape, 77.0, floats));
  }
  run(arguments, options, outputs, at::empty({plan.workspace_bytes}, floats.dtype(at::kByte)));
  return outputs;
}

class LstmFaults : public DeviceTest {
 protected:
  LstmFaults() : params_(find_spec("lstm").complete("shape=3,4,5 hidden=6 layers=2 bidirectional=true")) {}

  [[nodiscard]] Arguments arguments() const {
    const Spec& spec = find_spec("lstm");
    return arguments_of(params_, generate_inputs(spec.make_problem(params_), spec.family(kNormalFamily), 0, device()));
  }

  [[nodiscard]] Tensors results(const Arguments& given) const { return results_of(given, options_of(params_)); }

 private:
  Params params_;
};

TEST_P(LstmFaults, AStateMayBeASliceOfALargerTensor) {
  const Arguments dense = arguments();
  Arguments sliced = dense;
  sliced.h0 = at::full({5, 7, 9}, NAN, dense.h0.options()).slice(0, 1).slice(1, 2, 5).slice(2, 3).copy_(dense.h0);
  ASSERT_FALSE(sliced.h0.is_contiguous());
  EXPECT_TRUE(same_bits(results(sliced), results(dense)));
}

TEST_P(LstmFaults, WrongShapesAreNamedWithTheRightOnes) {
  Arguments batch_first = arguments();
  batch_first.h0 = batch_first.h0.transpose(0, 1);
  EXPECT_TRUE(rejects([&] { return results(batch_first); }, "h0 must be float32 of shape (4, 3, 6)"));
  EXPECT_TRUE(rejects([&] { return results(batch_first); }, "but is float32 of shape (3, 4, 6)"));

  Arguments narrow = arguments();
  narrow.input = narrow.input.slice(2, 1);
  EXPECT_TRUE(rejects([&] { return results(narrow); },
                      "the input must have the shape (3, 4, 5), to match weight_ih_l0, but has (3, 4, 4)"));

  Arguments no_steps = arguments();
  no_steps.input = no_steps.input.slice(1, 0, 0);
  EXPECT_TRUE(rejects([&] { return results(no_steps); }, "the sequence length must be between 1 and"));
}

TEST_P(LstmFaults, SaturatedGatesCountTheSteps) {
  constexpr int64_t kSteps = 600;
  const at::Tensor weight = at::full({4, 1}, 1.0, at::device(device()));
  for (const double x : {1e30, -1e30}) {
    const Tensors results = results_of(
        {.input = at::full({1, kSteps, 1}, x, weight.options()), .weights = {weight, weight}}, {.bias = false});
    EXPECT_EQ(results[1].item<float>(), x > 0 ? 1 : 0);
    EXPECT_EQ(results[2].item<float>(), x > 0 ? kSteps : 0);
  }
}

TEST_P(LstmFaults, H0AndRecurrentWeightsMayHaveAnySize) {
  const Arguments plain = arguments();
  for (const double scale : {0x1p-60, 0x1p60}) {
    // Only the first step is taken, where the two scales cancel.
    Arguments first = plain;
    first.input = plain.input.slice(1, 0, 1);
    Arguments scaled = first;
    scaled.h0 = first.h0.mul(scale);
    for (size_t i = 1; i < scaled.weights.size(); i += 4) {
      scaled.weights[i] = first.weights[i].div(scale);
    }
    EXPECT_TRUE(same_bits(results(scaled), results(first)));
  }
}

ASSAY_ON_BOTH_DEVICES(LstmFaults);

using LstmOnGpu = DeviceTest;

TEST_P(LstmOnGpu, WavesOfClustersOnTwoStreamsGiveTheResultOfOne) {
  const Spec& spec = find_spec("lstm");
  const Params params = spec.complete("shape=150,64,8 hidden=256 layers=2 bidirectional=true");
  const Arguments arguments =
      arguments_of(params, generate_inputs(spec.make_problem(params), spec.family(kNormalFamily), 0, device()));
  const Tensors alone = results_of(arguments, options_of(params));
  synchronize(device());
  std::vector<Tensors> together;
  for (int i = 0; i < 2; ++i) {
    const c10::cuda::CUDAStreamGuard stream(c10::cuda::getStreamFromPool());
    together.push_back(results_of(arguments, options_of(params)));
  }
  c10::cuda::device_synchronize();
  EXPECT_TRUE(same_bits(together[0], alone));
  EXPECT_TRUE(same_bits(together[1], alone));
}

TEST_P(LstmOnGpu, AShortWideLayerStaysPersistent) {
  const Spec& spec = find_spec("lstm");
  const Params params = spec.complete("shape=2,9,8 hidden=400");
  const Arguments arguments =
      arguments_of(params, generate_inputs(spec.make_problem(params), spec.family(kNormalFamily), 0, device()));
  const LayerOptions options{.stack = options_of(params, Precision::kTf32)};
  EXPECT_FALSE(prefers_float32_kernels(arguments, options));
  EXPECT_NE(recurrent_path_of(arguments, options, false), recurrent::Path::kSteps);
}

ASSAY_ON_GPU(LstmOnGpu);

TEST(LstmPlans, TheHiddenSizeAndTheCardPickThePath) {
  const auto path = [](int64_t hidden, const kernels::Target& target) {
    return kernels::lstm::make_plan({10, 512, 128, hidden}, target).path;
  };
  EXPECT_EQ(path(256, kernels::Target::h100()), Path::kCluster);
  EXPECT_EQ(path(257, kernels::Target::h100()), Path::kStepwise);
  EXPECT_EQ(path(256, {.architecture = 80}), Path::kStepwise);
  EXPECT_EQ(path(256, {.architecture = 90, .has_hopper_code = false}), Path::kStepwise);
  EXPECT_EQ(path(129, {.architecture = 90, .max_cluster_size = 4}), Path::kStepwise);
  EXPECT_EQ(path(128, {.architecture = 90, .max_cluster_size = 4}), Path::kCluster);
  EXPECT_TRUE(rejects([] { kernels::lstm::make_plan({1, 1, 1, 257}, kernels::Target::h100(), Path::kCluster); },
                      "the cluster path cannot serve"));
}

TEST(LstmPlans, TheRecurrenceIsPersistentOnEveryCard) {
  namespace recurrent = kernels::lstm::recurrent;
  const auto path = [](int64_t hidden, int architecture, bool is_backward) {
    kernels::Target target = kernels::Target::h100();
    target.architecture = architecture;
    const recurrent::Problem problem{.batch = 16, .steps = 100, .hidden = hidden, .dtype = kernels::DType::kBFloat16};
    return recurrent::make_plan(problem, target, is_backward).path;
  };
  for (const bool is_backward : {false, true}) {
    EXPECT_EQ(path(256, 90, is_backward), recurrent::Path::kCluster);
    EXPECT_EQ(path(256, 80, is_backward), recurrent::Path::kGrid);
    EXPECT_EQ(path(512, 90, is_backward), is_backward ? recurrent::Path::kGrid : recurrent::Path::kCluster);
    EXPECT_EQ(path(1024, 90, is_backward), recurrent::Path::kGrid);
  }
}

TEST(LstmPlans, WorkspaceGrowsLinearlyWithBatchTimesLength) {
  const auto workspace = [](int64_t batch, int64_t steps) {
    return kernels::lstm::make_plan({batch, steps, 128, 256, 6, true, 10}, kernels::Target::h100()).workspace_bytes;
  };
  EXPECT_LE(workspace(80, 4096), 64 * workspace(10, 512));
}

}  // namespace
}  // namespace assay::operators::lstm
