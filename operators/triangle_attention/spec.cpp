#include "assay/operators/triangle_attention/spec.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "assay/harness/bench/graphed.hpp"
#include "assay/harness/spec/registry.hpp"
#include "assay/operators/common/candidates.hpp"
#include "assay/reference/triangle_attention.hpp"

namespace assay::operators::triangle_attention {
namespace {

using Module = reference::TriangleAttention;

Module module_of(const Params& params) {
  const Options options = options_of(params);
  return {options.masking == Masking::kRowKey, options.ending};
}

Module::Weights weights_of(const Arguments& a) {
  return {a.gain, a.shift, a.query, a.key, a.value, a.bias, a.gate, a.gate_bias, a.out, a.out_bias};
}

/// A few rows at a time, since all the scores of a protein would fill any card.
Tensors reference_in_pieces(const Params& params, const Tensors& inputs) {
  constexpr int64_t kPieceScores = int64_t{1} << 24;
  const int64_t size = inputs[0].size(1);
  const int64_t row_scores = std::max<int64_t>(inputs[0].size(0) * params.integer("heads") * size * size, 1);
  const int64_t step = std::max<int64_t>(kPieceScores / row_scores, 1);
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (int64_t first = 0; first < std::max<int64_t>(size, 1); first += step) {
    ranges.emplace_back(first, first + step);
  }
  return {module_of(params).oriented(reference_rows(params, inputs, ranges))};
}

Problem make_problem(const Params& params) {
  const Shape sizes = params.integers("shape");
  require(sizes.size() == 3, "shape must be B,N,D, but is ", params.text("shape"));
  const auto [batch, size, channels] = std::tuple(sizes[0], sizes[1], sizes[2]);
  const kernels::triangle_attention::Problem block{batch, size, channels, params.integer("heads")};
  validate(block);
  const std::string& mask = params.text("mask");
  const int64_t zeros = params.integer("mask_zeros");
  require(mask == "float" || mask == "bool" || mask == "none", "mask must be float, bool or none, but is ", mask);
  require(zeros >= 0 && zeros <= 100, "mask_zeros must be between 0 and 100, but is ", zeros);

  const Shape shape{batch, size, size, channels};
  Problem problem{
      .inputs = {{.name = "pairs",
                  .shape = shape,
                  .stock = Distribution::normal(0, 1),
                  .batch_axis = 0,
                  .input_channel_axis = 3}},
      .outputs = {{.name = "y", .shape = shape, .batch_axis = 0}},
      .reference =
          [module = module_of(params)](const Tensors& inputs) {
            const Arguments arguments = arguments_of(inputs);
            return Tensors{module.forward(arguments.pairs, arguments.mask, weights_of(arguments))};
          },
      .flops =
          2 * static_cast<double>(element_count(shape)) * static_cast<double>(5 * channels + block.heads + 2 * size),
      .frugal_reference = [params](const Tensors& inputs) { return reference_in_pieces(params, inputs); },
  };
  if (mask != "none") {
    problem.inputs.push_back({.name = "mask",
                              .shape = {batch, size, size},
                              .role = Role::kMask,
                              .dtype = mask == "bool" ? at::kBool : at::kFloat,
                              .stock = Distribution::mask(1 - static_cast<double>(zeros) / 100),
                              .batch_axis = 0});
  }
  const Distribution stock = default_weights(block.channels);
  const auto add = [&](const char* name, const Shape& its_shape, Role role, Distribution values, int scaled = kNoAxis) {
    problem.inputs.push_back(
        {.name = name, .shape = its_shape, .role = role, .stock = values, .output_channel_axis = scaled});
  };
  add("gain", {channels}, Role::kGain, Distribution::constant(1));
  add("shift", {channels}, Role::kBias, Distribution::constant(0));
  for (const char* name : {"query", "key", "value"}) {
    add(name, {channels, channels}, Role::kWeight, stock);
  }
  add("bias", {block.heads, channels}, Role::kWeight, stock);
  add("gate", {channels, channels}, Role::kWeight, stock);
  add("gate_bias", {channels}, Role::kBias, stock);
  add("out", {channels, channels}, Role::kWeight, stock, 0);
  add("out_bias", {channels}, Role::kBias, stock, 0);
  return problem;
}

/// With LibTorch's fused attention. Rows take the place of its heads, so that they share the bias without a copy.
std::function<Tensors()> with_sdpa(const Params& params, const Tensors& inputs) {
  return
      [module = module_of(params), by_row = options_of(params).masking == Masking::kRowKey, a = arguments_of(inputs)] {
        const Module::Shared shared = module.share(a.pairs, a.mask, weights_of(a));
        const int64_t heads = a.bias.size(0);
        const auto project = [&](const at::Tensor& weight) {
          return at::linear(shared.x, weight).unflatten(-1, {heads, -1}).permute({0, 3, 1, 2, 4}).flatten(0, 1);
        };
        at::Tensor bias = shared.bias.transpose(1, 2).contiguous();
        if (a.mask.defined()) {
          const at::Tensor masked = shared.mask.unsqueeze(1).unsqueeze(by_row ? 3 : 2) == 0;
          bias = bias.masked_fill(masked, by_row ? kernels::triangle_attention::kMaskedScore : -INFINITY);
        }
        const at::Tensor attended =
            at::scaled_dot_product_attention(project(a.query), project(a.key), project(a.value), bias.flatten(0, 1))
                .unflatten(0, {-1, heads})
                .permute({0, 2, 3, 1, 4})
                .flatten(-2);
        const at::Tensor gate = at::linear(shared.x, a.gate, a.gate_bias).sigmoid();
        return Tensors{module.oriented(at::linear(attended * gate, a.out, a.out_bias))};
      };
}

std::vector<Baseline> baselines() {
  const auto graph = [](const Params& params, const Tensors& inputs) {
    return graphed([reference = make_problem(params).reference, inputs] { return reference(inputs); });
  };
  const auto sdpa_graph = [](const Params& params, const Tensors& inputs) {
    return graphed(with_sdpa(params, inputs));
  };
  return {{.name = "sdpa", .prepare = with_sdpa, .on_cpu = true},
          {.name = "graph", .prepare = graph},
          {.name = "sdpa_graph", .prepare = sdpa_graph}};
}

std::vector<Case> cases() {
  const auto timed = [](const char* name, const std::string& params) {
    return Case{.name = name, .params = Params(params + " mask_zeros=10"), .size = Size::kLarge, .benchmark = true};
  };
  return {
      {.name = "headline", .params = "shape=2,32,64 heads=4", .benchmark = true},
      timed("n384", "shape=1,384,128 heads=4"),
      timed("n33", "shape=1,33,128 heads=4"),
      timed("n128", "shape=1,128,128 heads=4"),
      timed("n257", "shape=1,257,128 heads=4"),
      timed("n768", "shape=1,768,128 heads=4"),
      timed("head16", "shape=1,128,128 heads=8"),
      timed("head64", "shape=1,128,128 heads=2"),
      timed("row_key_ending", "shape=1,128,128 heads=4 masking=row_key ending=true"),
      {.name = "small", .params = "shape=2,8,16 heads=2 masking=row_key ending=true mask_zeros=30", .benchmark = true},
      {.name = "odd", .params = "shape=3,7,15 heads=3 mask_zeros=10"},
      {.name = "past_a_warp", .params = "shape=1,33,16 heads=1 mask=bool mask_zeros=10"},
      {.name = "wide_head", .params = "shape=1,35,40 heads=1 masking=row_key mask_zeros=10"},
      {.name = "padded_head", .params = "shape=1,17,96 heads=4", .layout = Layout::kMisaligned},
      {.name = "toy_row_key", .params = "shape=1,23,64 heads=2 masking=row_key ending=true mask_zeros=10"},
      {.name = "row_key", .params = "shape=2,9,12 heads=2 masking=row_key mask=bool mask_zeros=10"},
      {.name = "ending", .params = "shape=2,6,16 heads=4 ending=true mask_zeros=10"},
      {.name = "unmasked", .params = "shape=1,8,8 heads=8 mask=none"},
      {.name = "one_pair", .params = "shape=2,1,8 heads=1"},
      {.name = "empty_batch", .params = "shape=0,4,8 heads=2"},
      {.name = "no_pairs", .params = "shape=2,0,8 heads=2"},
      {.name = "misaligned", .params = "shape=1,8,16 heads=1 mask=bool", .layout = Layout::kMisaligned},
      {.name = "strided", .params = "shape=2,5,8 heads=2", .layout = Layout::kStrided},
  };
}

Params draw(Random& random) {
  const int64_t heads = random.between(1, 4);
  return Params()
      .set_integers("shape", {random.between(1, 2), random.between(1, random.pick({9, 9, 20})),
                              heads * random.pick({3, 4, 8, 16, 32})})
      .set_integers("heads", {heads})
      .set("masking", random.pick({"query_key", "row_key"}))
      .set_flag("ending", random.chance(0.5))
      .set("mask", random.pick({"float", "float", "bool", "none"}))
      .set_integers("mask_zeros", {10});
}

/// Moves all scores of a head to about 128 or -128, where an exponential overflows or vanishes.
void offset_scores(const Problem& /*problem*/, Tensors& inputs) {
  const Arguments a = arguments_of(inputs);
  const double weight = 128.0 / static_cast<double>(a.bias.size(1));
  a.shift.fill_(1);
  a.bias.fill_(weight).slice(0, 1, std::nullopt, 2).fill_(-weight);
}

/// The norm undoes any scale of the pairs, so this one scales the values, and the output projection inversely.
void scale_values(const Problem& /*problem*/, Tensors& inputs) {
  const Arguments a = arguments_of(inputs);
  for (const auto& [first, scale] : {std::pair(0, 0x1p20), std::pair(1, 0x1p-20)}) {
    a.value.slice(0, first, std::nullopt, 3).mul_(scale);
    a.out.slice(1, first, std::nullopt, 3).mul_(1 / scale);
  }
}

const char* exclusion(const Family& family, Precision precision, const Params& params) {
  const Shape sizes = params.integers("shape");
  const bool is_wide = sizes.at(1) > 16 && sizes.at(2) > 16 * params.integer("heads");
  return family.is_integral() && precision >= Precision::kTf32 && is_wide
             ? "whole numbers as weights give wide heads scores so large that TF32's rounding picks the key"
             : "";
}

Spec make_spec() {
  const auto plan = [](const Call& call, std::optional<Path> path) {
    return make_plan(arguments_of(call.inputs), options_of(call.params, call.precision), path);
  };
  const auto launch = [](Call& call, std::optional<Path> path) {
    run(arguments_of(call.inputs), options_of(call.params, call.precision), call.outputs[0], call.workspace, path);
  };
  Spec spec{
      .name = "triangle_attention",
      .parameters =
          {
              {"shape", "", "B,N,D, for pairs of shape (B, N, N, D)"},
              {"heads", "", "attention heads; they divide D"},
              {"masking", "query_key", "query_key or row_key"},
              {"ending", "false", "around the ending node"},
              {"mask", "float", "the mask's type: float, bool or none"},
              {"mask_zeros", "0", "per cent of zeros in the stock mask"},
          },
      .precisions = {Precision::kFp32, Precision::kTf32},
      .problem = make_problem,
      .cases = cases(),
      .candidates = planned_candidates({Path::kDirect}, plan, launch),
      .baselines = baselines(),
      .draw = draw,
      .exclusion = exclusion,
  };
  constexpr Distribution kSigned = Distribution::normal(0, 1);
  spec.families.push_back({.name = "large_scores", .activations = kSigned, .adjust = offset_scores});
  spec.families.push_back({.name = "value_scales", .activations = kSigned, .adjust = scale_values});
  return spec;
}

const Registration kRegistration(make_spec);

}  // namespace

Options options_of(const Params& params, Precision precision) {
  return {.masking = parse_masking(params.text("masking")),
          .ending = params.flag("ending"),
          .accuracy = accuracy_of(precision)};
}

Arguments arguments_of(const Tensors& inputs) {
  constexpr int kWeights = 10;
  const auto w = inputs.end() - kWeights;
  const at::Tensor mask = inputs.size() > kWeights + 1 ? inputs[1] : at::Tensor();
  return {inputs[0], mask, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9]};
}

at::Tensor reference_rows(const Params& params, const Tensors& inputs,
                          const std::vector<std::pair<int64_t, int64_t>>& ranges) {
  const Module module = module_of(params);
  const Arguments arguments = arguments_of(inputs);
  const Module::Weights weights = weights_of(arguments);
  const Module::Shared shared = module.share(arguments.pairs, arguments.mask, weights);
  Tensors rows;
  for (const auto& [first, last] : ranges) {
    rows.push_back(module.rows(shared, weights, first, last));
  }
  return at::cat(rows, 1);
}

}  // namespace assay::operators::triangle_attention
