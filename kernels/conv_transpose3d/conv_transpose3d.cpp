#include "assay/kernels/conv_transpose3d/conv_transpose3d.hpp"

#include <limits>

#include "assay/kernels/common/choose_path.hpp"
#include "assay/kernels/common/error.hpp"
#include "assay/kernels/common/shape.hpp"
#include "assay/kernels/conv_transpose3d/paths.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

constexpr const char* kName = "conv_transpose3d";

int64_t output_size(const Axis& axis, const char* name) {
  require_in_range(kName, "the input's size", axis.size, 1, name);
  require_in_range(kName, "kernel", axis.kernel, 1, name);
  require_in_range(kName, "stride", axis.stride, 1, name);
  require_in_range(kName, "dilation", axis.dilation, 1, name);
  require_in_range(kName, "padding", axis.padding, 0, name);
  require_in_range(kName, "output padding", axis.output_padding, 0, name);
  require(axis.output_padding < axis.stride || axis.output_padding < axis.dilation, kName,
          ": output padding must be smaller than either stride or dilation, but is ", axis.output_padding, " along ",
          name);
  const int64_t size = unchecked_output_size(axis);
  require(size > 0, kName, ": output size is too small: it would be ", size, " along ", name);
  return size;
}

std::array<int64_t, 5> input_shape(const Problem& problem) {
  return {problem.batch, problem.in_channels, problem.depth.size, problem.height.size, problem.width.size};
}

/// Each block of the planes path repeats two tiles of another's. That takes very few channels to make up, or more
/// tiles.
bool planes_pay(const Problem& problem, const Target& target) {
  constexpr int64_t kFewChannels = 24;
  constexpr int64_t kBlockPositions = 1024;
  const int64_t positions =
      problem.batch * problem.groups * problem.depth.size * problem.height.size * problem.width.size;
  return problem.out_channels / problem.groups <= kFewChannels || positions >= kBlockPositions * target.multiprocessors;
}

}  // namespace

std::string_view name_of(Path path) { return std::array{"direct", "wgmma", "planes"}[static_cast<size_t>(path)]; }

std::array<int64_t, 5> input_strides(const Problem& problem) {
  return problem.input_strides.value_or(contiguous_strides(input_shape(problem)));
}

std::array<int64_t, 5> output_shape(const Problem& problem) {
  require(problem.batch >= 0, kName, ": the batch size must not be negative, but is ", problem.batch);
  require(problem.groups > 0, kName, ": groups must be positive, but is ", problem.groups);
  for (const auto& [name, channels] :
       {std::pair("in_channels", problem.in_channels), std::pair("out_channels", problem.out_channels)}) {
    require(channels > 0 && channels % problem.groups == 0, kName, ": ", name,
            " must be positive and divisible by groups, but is ", channels, " with ", problem.groups, " groups");
  }
  const std::array<int64_t, 5> shape{problem.batch, problem.out_channels, output_size(problem.depth, "depth"),
                                     output_size(problem.height, "height"), output_size(problem.width, "width")};
  require_addressable(kName, input_shape(problem));
  require_addressable(kName, shape);
  require_addressable(kName, {problem.in_channels, problem.out_channels / problem.groups, problem.depth.kernel,
                              problem.height.kernel, problem.width.kernel});
  return shape;
}

Plan make_plan(const Problem& problem, const Target& target, std::optional<Path> path) {
  Plan plan{.problem = problem, .output_shape = output_shape(problem), .target = target};
  if (path || planes_pay(problem, target)) {
    choose_path(kName, plan, path, {{Path::kPlanes, planes_workspace_bytes}, {Path::kWgmma, wgmma_workspace_bytes}});
  } else {
    choose_path(kName, plan, path, {{Path::kWgmma, wgmma_workspace_bytes}});
  }
  return plan;
}

void require_operands(const char* operation, const Operands& operands, int64_t workspace_bytes) {
  require(operands.input != nullptr && operands.weight != nullptr && operands.output != nullptr, operation,
          ": input, weight and output must not be null");
  require_workspace(operation, operands.workspace, workspace_bytes);
}

void run(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  if (plan.problem.batch > 0) {
    require_operands(kName, operands, plan.workspace_bytes);
    std::array{run_direct, run_wgmma, run_planes}[static_cast<size_t>(plan.path)](plan, operands, stream);
  }
}

}  // namespace assay::kernels::conv_transpose3d
