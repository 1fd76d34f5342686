// Assay::kernels and Assay::golden of release 0.1.0, without LibTorch. It is frozen: see ../README.md.
#include <assay/harness/raw/golden_file.hpp>
#include <assay/harness/raw/tally.hpp>
#include <assay/kernels/common/error.hpp>
#include <assay/kernels/conv_transpose3d/conv_transpose3d.hpp>

#include "primitives.hpp"

int main(int argc, char** argv) {
  using assay::require;
  namespace conv = assay::kernels::conv_transpose3d;
  require(argc == 2, "usage: without_torch GOLDEN.h5");

  const assay::GoldenFile golden(argv[1]);
  require(golden.input_shape("x") == assay::Shape{1, 2, 2, 3, 4}, "the input's shape");
  const conv::Problem problem{.batch = 1,
                              .in_channels = 2,
                              .out_channels = 3,
                              .depth = {.size = 2, .kernel = 2},
                              .height = {.size = 3, .kernel = 2},
                              .width = {.size = 4, .kernel = 2}};
  const conv::Plan plan = conv::make_plan(problem, assay::kernels::Target::cpu());
  require(conv::name_of(plan.path) == "direct" && plan.workspace_bytes == 0, "the plan");
  const std::vector<float> x = golden.input<float>("x");
  const std::vector<float> weight = golden.input<float>("weight");
  const std::vector<float> bias = golden.input<float>("bias");
  std::vector<float> y(assay::element_count(golden.output_shape("y")));
  conv::run(plan, {.input = x.data(), .weight = weight.data(), .bias = bias.data(), .output = y.data()}, nullptr);
  require(golden.judge("y", y.data(), y.size()).grade == assay::Grade::kPass, "a right result must pass");

  y[7] += 1;
  const assay::Verdict wrong = golden.judge("y", y.data(), y.size(), assay::Precision::kTf32);
  require(wrong.grade == assay::Grade::kFail && wrong.worst && wrong.worst->index == assay::Shape{0, 0, 0, 1, 2},
          "a wrong element must be found: ", wrong.describe());

  assay::ElementTally tally({2});
  tally.add_within_noise(1.5, 1, 0.25, false);
  tally.add_within_noise(2, 2, 0.25, false);
  require(tally.statistics().largest_error == 0.5, "the tally");
  require(apply_linear_on_host() == std::array{210.5F, 429.5F}, "for_each_index on the host");
}
