// Four operators that exist only to be implemented wrongly and honestly.
#include <ATen/ops/linear.h>
#include <ATen/ops/native_layer_norm.h>

#include <cmath>

#include "assay/harness/spec/registry.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay::variants::of_small_operators {
namespace {

int64_t positive(const Params& params, const char* name) {
  const int64_t value = params.integer(name);
  require(value > 0, name, " must be positive, but is ", value);
  return value;
}

Input rows_of(const char* name, const Params& params) {
  return {.name = name, .shape = {positive(params, "rows"), positive(params, "width")}, .batch_axis = 0};
}

Spec row_operator(const char* name, std::function<Problem(const Params&)> problem, std::vector<Case> cases) {
  return {
      .name = name,
      .parameters = {{"rows", "", "rows of x"}, {"width", "", "length of a row"}},
      .precisions = {Precision::kFp32, Precision::kFp16, Precision::kBf16},
      .problem = std::move(problem),
      .cases = std::move(cases),
      .draw =
          [](Random& random) {
            return Params(concat("rows=", random.between(1, 20), " width=", random.between(1, 300)));
          },
  };
}

/// y = x wᵀ + b.
Spec make_matmul() {
  const auto problem = [](const Params& params) {
    const int64_t m = positive(params, "m");
    const int64_t n = positive(params, "n");
    const int64_t k = positive(params, "k");
    const double bound = 1 / std::sqrt(static_cast<double>(k));
    const Distribution stock = Distribution::uniform(-bound, bound);
    return Problem{
        .inputs =
            {
                {.name = "x", .shape = {m, k}, .batch_axis = 0, .input_channel_axis = 1},
                {.name = "w",
                 .shape = {n, k},
                 .role = Role::kWeight,
                 .stock = params.flag("positive") ? Distribution::uniform(0, bound) : stock,
                 .input_channel_axis = 1,
                 .output_channel_axis = 0},
                {.name = "b", .shape = {n}, .role = Role::kBias, .stock = stock, .output_channel_axis = 0},
            },
        .outputs = {{.name = "y", .shape = {m, n}, .batch_axis = 0, .sums_products = true}},
        .reference = [](const Tensors& in) { return Tensors{at::linear(in[0], in[1], in[2])}; },
        .flops = 2.0 * static_cast<double>(m * n * k),
    };
  };
  return {
      .name = "matmul",
      .parameters = {{"m", "", "rows"},
                     {"n", "", "columns"},
                     {"k", "", "terms"},
                     {"positive", "false", "stock weights are positive"}},
      .precisions = {Precision::kFp32, Precision::kTf32, Precision::kFp16, Precision::kBf16},
      .problem = problem,
      .cases =
          {
              {.name = "odd", .params = "m=19 n=37 k=67", .benchmark = true},
              {.name = "aligned", .params = "m=32 n=32 k=128"},
              {.name = "misaligned", .params = "m=5 n=5 k=9", .layout = Layout::kMisaligned},
              {.name = "long", .params = "m=1 n=2 k=524288 positive=true", .size = Size::kLarge},
          },
      .draw =
          [](Random& random) {
            return Params(
                concat("m=", random.between(1, 40), " n=", random.between(1, 40), " k=", random.between(1, 200)));
          },
  };
}

/// Softmax along rows, over the places where the mask is not 0.
Spec make_softmax() {
  const auto problem = [](const Params& params) {
    Input mask = rows_of("mask", params);
    mask.role = Role::kMask;
    mask.stock = Distribution::constant(1);
    return Problem{
        .inputs = {rows_of("x", params), mask},
        .outputs = {{.name = "y", .shape = mask.shape, .batch_axis = 0}},
        .reference = [](const Tensors& in) { return Tensors{in[0].masked_fill(in[1] == 0, -INFINITY).softmax(-1)}; },
    };
  };
  Spec spec = row_operator("softmax", problem,
                           {
                               {.name = "odd", .params = "rows=19 width=37"},
                               {.name = "square", .params = "rows=33 width=33"},
                               {.name = "blocks", .params = "rows=7 width=300"},
                               {.name = "wide", .params = "rows=2 width=50000", .size = Size::kLarge},
                           });
  spec.exclusion = [](const Family& family, Precision precision, const Params&) {
    const bool large = family.needs_float32_range || family.name == "offset";
    return stores_halves(precision) && large ? "16 bits cannot hold the differences of such large scores" : "";
  };
  return spec;
}

/// LayerNorm along rows, which also returns each row's mean.
Spec make_layer_norm() {
  const auto problem = [](const Params& params) {
    const Input x = rows_of("x", params);
    const Shape row{x.shape[1]};
    return Problem{
        .inputs =
            {
                x,
                {.name = "gain",
                 .shape = row,
                 .role = Role::kGain,
                 .stock = Distribution::constant(1),
                 .output_channel_axis = 0},
                {.name = "bias",
                 .shape = row,
                 .role = Role::kBias,
                 .stock = Distribution::constant(0),
                 .output_channel_axis = 0},
            },
        .outputs = {{.name = "y", .shape = x.shape, .batch_axis = 0},
                    {.name = "mean", .shape = {x.shape[0], 1}, .batch_axis = 0}},
        .reference =
            [row](const Tensors& in) {
              auto [y, mean, inverse_deviation] = at::native_layer_norm(in[0], row, in[1], in[2], 1e-5);
              return Tensors{y, mean};
            },
    };
  };
  Spec spec =
      row_operator("layer_norm", problem,
                   {{.name = "odd", .params = "rows=23 width=67"}, {.name = "wide", .params = "rows=8 width=1000"}});
  spec.precisions = {Precision::kFp32};
  return spec;
}

Spec make_tanh() {
  const auto problem = [](const Params& params) {
    const Input x = rows_of("x", params);
    return Problem{
        .inputs = {x},
        .outputs = {{.name = "y", .shape = x.shape, .batch_axis = 0}},
        .reference = [](const Tensors& in) { return Tensors{in[0].tanh()}; },
    };
  };
  Spec spec = row_operator("tanh", problem, {{.name = "odd", .params = "rows=11 width=53"}});
  // An absolute noise of 2^-24 would drown results of 1e-9.
  spec.family("tiny").activations = Distribution::normal(0, 1e-4);
  return spec;
}

const Registration kMatmul(make_matmul);
const Registration kSoftmax(make_softmax);
const Registration kLayerNorm(make_layer_norm);
const Registration kTanh(make_tanh);

}  // namespace
}  // namespace assay::variants::of_small_operators
