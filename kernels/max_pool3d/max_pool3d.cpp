#include "assay/kernels/max_pool3d/max_pool3d.hpp"

#include "assay/kernels/common/error.hpp"
#include "assay/kernels/common/shape.hpp"
#include "assay/kernels/max_pool3d/window.hpp"

namespace assay::kernels::max_pool3d {
namespace {

constexpr const char* kName = "max_pool3d";

int64_t output_size(const Axis& axis, bool ceil_mode, const char* name) {
  require(axis.size > 0, "max_pool3d: the input's ", name, " must be positive, but is ", axis.size);
  require_in_range(kName, "kernel", axis.kernel, 1, name);
  require_in_range(kName, "stride", axis.stride, 1, name);
  require_in_range(kName, "dilation", axis.dilation, 1, name);
  require_in_range(kName, "padding", axis.padding, 0, name);
  require(axis.padding <= axis.kernel / 2, "max_pool3d: padding must be at most half the kernel size, but is ",
          axis.padding, " with kernel ", axis.kernel, " along ", name);

  const int64_t room = axis.size + 2 * axis.padding - span_of(axis) + (ceil_mode ? axis.stride - 1 : 0);
  require(room >= 0, "max_pool3d: output size is too small: a window spans ", span_of(axis), " along ", name,
          ", but the padded input only ", axis.size + 2 * axis.padding);
  const int64_t last = room / axis.stride;
  const bool last_starts_outside = ceil_mode && last * axis.stride >= axis.size + axis.padding;
  return last_starts_outside ? last : last + 1;
}

std::array<int64_t, 5> input_shape(const Problem& problem) {
  return {problem.batch, problem.channels, problem.depth.size, problem.height.size, problem.width.size};
}

}  // namespace

std::string_view name_of(Path path) { return path == Path::kRows ? "rows" : "direct"; }

std::array<int64_t, 5> input_strides(const Problem& problem) {
  return problem.input_strides.value_or(contiguous_strides(input_shape(problem)));
}

bool is_contiguous(const Problem& problem) {
  const auto shape = input_shape(problem);
  const auto strides = input_strides(problem);
  int64_t expected = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1 && strides[axis] != expected) {
      return false;
    }
    expected *= shape[axis];
  }
  return true;
}

std::array<int64_t, 5> output_shape(const Problem& problem) {
  require(problem.batch >= 0, "max_pool3d: the batch size must not be negative, but is ", problem.batch);
  require(problem.channels > 0, "max_pool3d: the channel count must be positive, but is ", problem.channels);
  require_addressable(kName, input_shape(problem));
  const std::array<int64_t, 5> shape{
      problem.batch,
      problem.channels,
      output_size(problem.depth, problem.ceil_mode, "depth"),
      output_size(problem.height, problem.ceil_mode, "height"),
      output_size(problem.width, problem.ceil_mode, "width"),
  };
  require_addressable(kName, shape);
  return shape;
}

Plan make_plan(const Problem& problem, const Target& target, std::optional<Path> path) {
  Plan plan{.problem = problem, .output_shape = output_shape(problem), .target = target};
  if (path != Path::kDirect && rows_path_serves(plan)) {
    plan.path = Path::kRows;
  }
  require(!path || path == plan.path, "max_pool3d: the rows path cannot serve this problem on this device");
  return plan;
}

void run(const Plan& plan, const float* input, float* output, int64_t* indices, cudaStream_t stream) {
  if (plan.problem.batch == 0) {
    return;
  }
  require(input != nullptr && output != nullptr, "max_pool3d: input and output must not be null");
  require((indices != nullptr) == plan.problem.return_indices,
          "max_pool3d: indices must be given if the problem returns them, and null otherwise");
  (plan.path == Path::kRows ? run_rows : run_direct)(plan, input, output, indices, stream);
}

}  // namespace assay::kernels::max_pool3d
