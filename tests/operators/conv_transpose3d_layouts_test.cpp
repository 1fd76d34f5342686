// A plan takes one layout of many. These tests run the others too, since another card or shape may pick them.
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randint.h>

#include "assay/harness/core/device.hpp"
#include "assay/kernels/conv_transpose3d/tma_layout.hpp"
#include "assay/tests/support.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

Problem problem_of(int64_t in, int64_t out, const Axis& depth, const Axis& height, const Axis& width) {
  return {3, in, out, 1, depth, height, width, Accuracy::kTf32};
}

/// Merged phases, pairs of passes, odd edges, phases without taps, and channels that fill no block.
std::vector<Problem> problems() {
  return {
      problem_of(136, 40, {3, 2, 2}, {4, 2, 2}, {8, 2, 2}),
      problem_of(64, 72, {2, 4, 2, 1}, {5, 3, 2, 1, 1}, {16, 4, 2, 1}),
      problem_of(21, 67, {3, 1, 2}, {6, 3, 1, 2, 0, 2}, {7, 5, 3, 1}),
      problem_of(70, 10, {5, 1}, {7, 3, 3}, {5, 2, 2, 1}),
  };
}

/// Small whole numbers make every path exact.
class Layouts {
 public:
  Layouts(const Job& job, at::ScalarType type, at::Device device)
      : job_(job), options_(at::device(device).dtype(type)) {
    const auto whole = [this](const std::array<int64_t, 5>& shape) { return at::randint(-2, 3, shape, options_); };
    input_ = whole(input_shape(job.problem));
    weight_ = whole(weight_shape(job.problem));
    upstream_ = whole(output_shape(job.problem));
    bias_ = whole({job.problem.out_channels, 1, 1, 1, 1});
    expected_ = blank();
    void* result = expected_.data_ptr();
    run_job(job, Path::kDirect, {input_.data_ptr(), weight_.data_ptr(), bias_.data_ptr(), result},
            {upstream_.data_ptr(), result, result}, Target::current_gpu(), queue_of(device).stream);
  }

  template <typename Layout, typename Run>
  [[nodiscard]] bool is_right(const Layout& layout, const Run& run) const {
    const bool is_output = job_.result == Result::kOutput;
    const at::Tensor result = blank();
    const at::Tensor workspace = at::full({workspace_bytes_of(layout)}, 255, options_.dtype(at::kByte));
    run(HaloBuffers{(is_output ? input_ : upstream_).data_ptr(),
                    (job_.result == Result::kWeightGradient ? input_ : weight_).data_ptr(),
                    is_output ? bias_.data_ptr() : nullptr, result.data_ptr(), workspace.data_ptr()});
    return result.equal(expected_);
  }

 private:
  [[nodiscard]] at::Tensor blank() const {
    const std::array like{&upstream_, &input_, &weight_};
    return at::full({like[static_cast<size_t>(job_.result)]->numel()}, 0.5, options_);
  }

  Job job_;
  at::TensorOptions options_;
  at::Tensor input_;
  at::Tensor weight_;
  at::Tensor upstream_;
  at::Tensor bias_;
  at::Tensor expected_;
};

void expect_right_layouts(const Job& job, at::ScalarType type, at::Device device) {
  constexpr int kHaloStep = 7;
  const Target target = Target::current_gpu();
  cudaStream_t stream = queue_of(device).stream;
  const Layouts layouts(job, type, device);
  int count = 0;
  for_each_tma_layout(job, target, [&](const TmaLayout& layout) {
    ++count;
    EXPECT_TRUE(layouts.is_right(layout, [&](const auto& buffers) { run_tma(layout, buffers, false, target, stream); }))
        << "tma tile " << layout.tile << " in " << layout.splits.value() << " splits";
  });
  EXPECT_EQ(count > 0, target.is_hopper() && (job.result != Result::kWeightGradient || type != at::kFloat));
  count = 0;
  for_each_halo_layout(job, target, [&](const HaloLayout& layout) {
    if (count++ % kHaloStep == 0) {
      EXPECT_TRUE(layouts.is_right(layout, [&](const auto& buffers) { run_halo(layout, buffers, target, stream); }))
          << "halo layout " << count - 1;
    }
  });
  EXPECT_GT(count, 0);
}

class ConvolutionLayouts : public DeviceTest {};

TEST_P(ConvolutionLayouts, EachEqualsTheDirectPath) {
  const std::array types{at::kFloat, at::kHalf, at::kBFloat16};
  for (Problem problem : problems()) {
    for (size_t i = 0; i < 2 * types.size(); ++i) {
      const auto strides_of = i % 2 == 0 ? contiguous_strides : channels_last_strides;
      problem.dtype = static_cast<DType>(i / 2);
      problem.is_channels_last = i % 2 == 1;
      problem.input_strides = strides_of(input_shape(problem));
      for (const Result result : {Result::kOutput, Result::kInputGradient, Result::kWeightGradient}) {
        SCOPED_TRACE(concat(problem.in_channels, " channels, form ", i, ", result ", static_cast<int>(result)));
        expect_right_layouts(
            {problem, result, problem.dtype, Target::current_gpu().is_hopper(), strides_of(output_shape(problem))},
            types[i / 2], device());
      }
    }
  }
}

ASSAY_ON_GPU(ConvolutionLayouts);

TEST(ConvolutionLayoutPlans, ManyChannelsTakeTheTmaPathInAllThreeJobs) {
  const Axis axis{8, 4, 2, 1};
  const Problem problem{.batch = 32,
                        .in_channels = 256,
                        .out_channels = 128,
                        .depth = axis,
                        .height = axis,
                        .width = axis,
                        .dtype = DType::kBFloat16};
  const BackwardPlan backward = make_backward_plan(problem, false, Target::h100());
  EXPECT_EQ(make_plan(problem, Target::h100()).path, Path::kTma);
  EXPECT_EQ(backward.input_path, Path::kTma);
  EXPECT_EQ(backward.weight_path, Path::kTma);
}

TEST(ConvolutionLayoutPlans, AReachBeyondATensorMapsIsRefused) {
  const Problem problem = problem_of(256, 256, {4}, {4}, {40, 3, 1, 0, 0, 20});
  EXPECT_EQ(make_plan(problem, Target::h100()).path, Path::kHalo);
  EXPECT_THROW(make_plan(problem, Target::h100(), Path::kTma), InvalidArgument);
}

}  // namespace
}  // namespace assay::kernels::conv_transpose3d
