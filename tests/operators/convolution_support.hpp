// What the tests of the two operators that begin with a transposed convolution share.
#pragma once

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include "assay/harness/checks/selection.hpp"
#include "assay/operators/conv_transpose3d/spec.hpp"
#include "assay/tests/support.hpp"

namespace assay::operators {

class ConvolutionTest : public DeviceTest {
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

/// `plan_for` plans a tuned path from the convolution and the parameters, for each large case and precision.
template <typename Planner>
void expect_little_workspace(const std::string& operator_name, const Planner& plan_for) {
  for (const SelectedCase& selected : select_cases({operator_name}, Size::kLarge)) {
    const Params params = selected.spec->complete(selected.item.params);
    const std::vector<Input> inputs = selected.spec->make_problem(params).inputs;
    for (const Precision precision : selected.spec->precisions) {
      const auto convolution = conv_transpose3d::problem_of(inputs[0].shape, inputs[1].shape,
                                                            conv_transpose3d::options_of(params, precision));
      EXPECT_LT(plan_for(convolution, params).workspace_bytes, sizeof(float) * element_count(inputs[0].shape))
          << selected.name();
    }
  }
}

}  // namespace assay::operators
