#include "assay/operators/deconv_norm_pool_gelu/spec.hpp"

#include "assay/harness/spec/registry.hpp"
#include "assay/operators/common/volumes.hpp"
#include "assay/reference/deconv_norm_pool_gelu.hpp"

namespace assay::operators::deconv_norm_pool_gelu {

Options options_of(const Params& params, Precision precision) {
  return {.convolution = conv_transpose3d::options_of(params, precision), .pool = params.triple("pool")};
}

Arguments arguments_of(const Params& params, const Tensors& inputs) {
  const auto norm = inputs.end() - 3;
  return {.convolution = conv_transpose3d::arguments_of(params, inputs),
          .offset = norm[0],
          .gain = norm[1],
          .shift = norm[2]};
}

namespace {

Reference reference_of(const Params& params) {
  const Options options = options_of(params);
  const auto [stride, padding, output_padding, dilation, groups, accuracy] = options.convolution;
  const auto module = std::make_shared<reference::DeconvNormPoolGelu>(
      reference::ConvTranspose3d::Options{stride, padding, output_padding, dilation, groups}, options.pool);
  return [module, params](const Tensors& inputs) {
    const auto [convolution, offset, gain, shift] = arguments_of(params, inputs);
    return Tensors{module->forward(convolution.input, convolution.weight, convolution.bias, offset, gain, shift)};
  };
}

Problem make_problem(const Params& params) {
  Problem problem = conv_transpose3d::describe(params);
  Output& y = problem.outputs[0];
  const Shape row{y.shape.back()};
  problem.scratch_elements = static_cast<double>(element_count(y.shape));
  y.shape = output_shape(problem.inputs[0].shape, problem.inputs[1].shape, options_of(params));
  y.sums_products = false;
  problem.inputs.push_back({.name = "offset", .shape = {}, .role = Role::kBias, .stock = Distribution::constant(1)});
  problem.inputs.push_back({.name = "gain", .shape = row, .role = Role::kGain, .stock = Distribution::constant(1)});
  problem.inputs.push_back({.name = "shift", .shape = row, .role = Role::kBias, .stock = Distribution::constant(0)});
  problem.reference = reference_of(params);
  // The norm takes away whatever is added to a whole row. So the gradients of the bias and the offset are zero, and the
  // reference gives only its own rounding, by which nothing can be judged.
  const size_t count = problem.inputs.size();
  return in_format_type_and_pass(problem, params, false, {0, 1, count - 2, count - 1});
}

const char* exclusion(const Family& family, Precision precision, const Params& params) {
  if (family.name == "offset" && is_step(params) && precision >= Precision::kTf32) {
    return "near 1000, the rounding of this precision is as large as what the norm leaves";
  }
  return "";
}

std::vector<Case> cases() {
  const auto doubling = [](const std::string& rest) {
    return Params(rest + " kernel=3 stride=2 padding=1 output_padding=1");
  };
  // The fused backward kernel needs many channels. With so many and so few rows, bf16 is often inconclusive.
  const auto fused = [](const char* name, const std::string& sizes) {
    return Case{.name = name,
                .params = Params(sizes + " pass=step"),
                .precisions = {Precision::kFp32, Precision::kTf32, Precision::kFp16}};
  };
  return {
      timed("headline", doubling("shape=32,32,16,32,32 out_channels=64"),
            {Precision::kFp32, Precision::kTf32, Precision::kBf16}),
      timed("headline_step", doubling("shape=32,32,16,32,32 out_channels=64 pass=step dtype=bfloat16")),
      timed("width48", doubling("shape=8,16,16,24,24 out_channels=32")),
      timed("width128", doubling("shape=4,64,8,64,64 out_channels=64")),
      {.name = "small", .params = doubling("shape=2,8,2,3,32 out_channels=4"), .benchmark = true},
      {.name = "narrow", .params = doubling("shape=3,5,2,4,7 out_channels=3")},
      {.name = "widest", .params = doubling("shape=1,3,1,3,79 out_channels=2")},
      {.name = "too_wide", .params = doubling("shape=1,2,1,2,80 out_channels=2")},
      {.name = "slabs", .params = doubling("shape=1,4,2,5,81 out_channels=3")},
      {.name = "many_channels", .params = doubling("shape=1,35,1,1,5 out_channels=67")},
      {.name = "odd", .params = "shape=2,4,2,3,16 out_channels=4 kernel=3 stride=2 groups=2 bias=false"},
      {.name = "per_axis",
       .params = "shape=2,3,3,2,9 out_channels=3 kernel=2,4,5 stride=1,3,2 padding=0,1,2 pool=1,3,2"},
      {.name = "other_pool", .params = "shape=2,3,2,4,11 out_channels=3 kernel=2 pool=3,2,5"},
      {.name = "unbatched", .params = doubling("shape=4,2,2,6 out_channels=3")},
      {.name = "empty_batch", .params = doubling("shape=0,2,2,2,4 out_channels=3")},
      {.name = "misaligned", .params = doubling("shape=2,3,1,2,8 out_channels=3"), .layout = Layout::kMisaligned},
      {.name = "strided", .params = doubling("shape=2,3,2,2,6 out_channels=2"), .layout = Layout::kStrided},
      {.name = "small_step", .params = doubling("shape=2,8,2,2,12 out_channels=3 pass=step")},
      {.name = "odd_step",
       .params = "shape=2,4,2,4,11 out_channels=6 kernel=2 groups=2 pool=2,2,5 bias=false pass=step"},
      fused("fused_step", "shape=1,16,1,1,32 out_channels=48 kernel=1,2,2 stride=1,2,2 pool=1,2,2"),
      fused("fused_odd_step", "shape=1,12,1,1,37 out_channels=40 kernel=1,3,3 stride=1,2,2 pool=1,2,2"),
      fused("fused_even_step", "shape=1,12,1,1,34 out_channels=46 kernel=2,1,2 stride=2,1,2 pool=2,1,2"),
      {.name = "dropped_step", .params = "shape=2,8,1,2,6 out_channels=3 kernel=3 stride=2 pass=step"},
      {.name = "wide_step", .params = doubling("shape=1,4,1,1,131 out_channels=3 format=channels_last pass=step")},
      {.name = "widest_step", .params = "shape=1,3,1,1,1030 out_channels=3 kernel=1,1,3 pool=1,1,2 pass=step"},
      {.name = "empty_step", .params = doubling("shape=0,2,2,2,4 out_channels=3 pass=step")},
  };
}

/// Mostly problems that the fused path serves.
Params draw(Random& random) {
  Params params = conv_transpose3d::draw(random);
  if (random.chance(0.2)) {
    return params.set_integers("pool", {random.between(1, 3), random.between(1, 3), random.between(1, 3)});
  }
  Shape stride = params.integers("stride");
  stride[2] = 2;
  return params.set_integers("stride", stride).set_integers("pool", stride);
}

/// The plans of one call.
struct Plans {
  Arguments arguments;
  Plan forward;
  std::optional<BackwardPlan> backward;
  /// A step keeps the windows' means in the workspace, after the plans' own bytes.
  int64_t plan_bytes = 0;
  int64_t means_bytes = 0;

  Plans(const Call& call, std::optional<Path> path)
      : arguments(
            arguments_of(call.params, {call.inputs.begin(), call.inputs.end() - (is_step(call.params) ? 1 : 0)})) {
    const Options options = options_of(call.params, call.precision);
    forward = make_plan(arguments, options, path);
    if (is_step(call.params)) {
      backward = make_backward_plan(
          arguments, options, path == Path::kDirect ? std::optional(conv_transpose3d::Path::kDirect) : std::nullopt);
    }
    plan_bytes = std::max(forward.workspace_bytes, backward ? backward->workspace_bytes : 0);
    if (backward && keeps_means(arguments, options)) {
      plan_bytes = kernels::round_up<int64_t>(plan_bytes, 256);
      means_bytes = element_count(of_rank(forward.output_shape, 5)) * arguments.convolution.input.element_size();
    }
  }

  [[nodiscard]] at::Tensor means_in(const Call& call) const {
    const at::Tensor& output = call.outputs[0];
    return means_bytes == 0
               ? at::Tensor()
               : call.workspace.narrow(0, plan_bytes, means_bytes).view(output.scalar_type()).view(output.sizes());
  }
};

/// On the path given, or on the one that the plan picks.
Candidate candidate(std::optional<Path> path) {
  return {
      .name = std::string(path ? name_of(*path) : "assay"),
      .run =
          [path](Call& call) {
            const Plans plans(call, path);
            const at::Tensor means = plans.means_in(call);
            forward(plans.forward, plans.arguments, call.outputs[0], call.workspace, means);
            if (plans.backward) {
              const Tensors& outputs = call.outputs;
              backward(
                  *plans.backward, plans.arguments, call.inputs.back(),
                  {.convolution = {.input = outputs[1], .weight = outputs[2]}, .gain = outputs[3], .shift = outputs[4]},
                  call.workspace, means);
            }
          },
      .route =
          [path](const Call& call) {
            const Plans plans(call, path);
            return Route{std::string(name_of(plans.forward.path)), plans.plan_bytes + plans.means_bytes};
          },
      .on_cpu = !path,
      .coverage = path ? Coverage::kSmallCases : Coverage::kAllCases,
      .serves =
          [path](const Params& params) {
            return path != Path::kSlabs || (!is_step(params) && element_count(params.integers("shape")) > 0);
          },
  };
}

Spec make_spec() {
  Spec spec{
      .name = "deconv_norm_pool_gelu",
      .parameters = conv_transpose3d::parameters(),
      .precisions = {Precision::kFp32, Precision::kTf32},
      .problem = make_problem,
      .cases = cases(),
      .candidates = {candidate(std::nullopt), candidate(Path::kDirect), candidate(Path::kSlabs)},
      .baselines =
          conv_transpose3d::autotuned_baselines([](const Params& params) { return make_problem(params).reference; }),
      .draw =
          [](Random& random) {
            Params params = draw(random);
            return draw_format_and_pass(params, random);
          },
      .exclusion = exclusion,
      .narrow_precisions = {Precision::kFp16, Precision::kBf16},
      .is_basic = is_basic_volume,
      .sweep = sweep,
  };
  spec.parameters.insert(spec.parameters.end(), {{"pool", "2", "the average's window and stride; one number or D,H,W"},
                                                 {"format", "contiguous", "contiguous, or channels_last for the input"},
                                                 pass_parameter(),
                                                 dtype_parameter()});
  return spec;
}

const Registration kRegistration(make_spec);

}  // namespace
}  // namespace assay::operators::deconv_norm_pool_gelu
