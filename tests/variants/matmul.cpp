// Variants of matmul: each is a way to take one dot product, or a kernel from gpu_kernels.cu.
#include <ATen/Context.h>
#include <ATen/ops/linear.h>
#include <c10/util/ScopeExit.h>

#include <bit>
#include <cmath>
#include <span>

#include "assay/tests/variants/gpu_kernels.hpp"
#include "assay/tests/variants/variant.hpp"

namespace assay::variants::of_matmul {
namespace {

using Row = std::span<const float>;

/// One output element's operands and place.
struct Dot {
  Row x;
  Row w;
  float bias;
  int64_t row;
  int64_t column;
  const Call& call;
};

Variant by_dot(const char* name, const std::function<float(const Dot&)>& dot) {
  return on_cpu(name, [dot](Call& call) {
    const auto k = static_cast<size_t>(call.inputs[0].size(1));
    const auto y = call.outputs[0].accessor<float, 2>();
    const auto* x = call.inputs[0].const_data_ptr<float>();
    const auto* w = call.inputs[1].const_data_ptr<float>();
    const auto* bias = call.inputs[2].const_data_ptr<float>();
    for (int64_t row = 0; row < y.size(0); ++row) {
      for (int64_t column = 0; column < y.size(1); ++column) {
        y.data()[row * y.size(1) + column] =
            dot({{x + row * k, k}, {w + column * k, k}, bias[column], row, column, call});
      }
    }
  });
}

template <typename Sum = float, typename Convert = std::identity>
Sum serial(Row x, Row w, Convert convert = {}) {
  Sum sum = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    sum = static_cast<Sum>(sum + static_cast<std::common_type_t<Sum, float>>(convert(x[i])) * convert(w[i]));
  }
  return sum;
}

float plain(const Dot& dot) { return serial(dot.x, dot.w) + dot.bias; }

float pairwise(Row x, Row w) {  // NOLINT(misc-no-recursion)
  const size_t half = x.size() / 2;
  return half == 0 ? x[0] * w[0] : pairwise(x.first(half), w.first(half)) + pairwise(x.subspan(half), w.subspan(half));
}

float backward_fused(const Dot& dot) {
  float sum = dot.bias;
  for (size_t i = dot.x.size(); i-- > 0;) {
    sum = std::fma(dot.x[i], dot.w[i], sum);
  }
  return sum;
}

/// As tensor cores add: toward zero.
float add_truncating(float sum, double term) {
  const double exact = sum + term;
  const auto nearest = static_cast<float>(exact);
  return std::abs(nearest) > std::abs(exact) ? std::nextafter(nearest, 0.0F) : nearest;
}

/// Three products of high and low parts, eight terms an instruction, moved to a rounded sum every `flush` terms.
float split_product(const Dot& dot, int fraction_bits, size_t flush, bool with_low_weights = true) {
  float total = 0;
  float partial = 0;
  double instruction = 0;
  for (size_t i = 0; i < dot.x.size(); ++i) {
    const float x_high = round_to_bits(dot.x[i], fraction_bits);
    const float w_high = round_to_bits(dot.w[i], fraction_bits);
    const double x_low = round_to_bits(dot.x[i] - x_high, fraction_bits);
    const double w_low = with_low_weights ? round_to_bits(dot.w[i] - w_high, fraction_bits) : 0;
    instruction += x_low * w_high + x_high * w_low + double{x_high} * w_high;
    if (i % 8 == 7 || i + 1 == dot.x.size()) {
      partial = add_truncating(partial, std::exchange(instruction, 0));
    }
    if (i % flush == flush - 1) {
      total += std::exchange(partial, 0.0F);
    }
  }
  return total + partial + dot.bias;
}

float through_half(float value) { return c10::Half(value); }

template <int FractionBits>
float rounded(const Dot& dot) {
  return serial(dot.x, dot.w, [](float value) { return round_to_bits(value, FractionBits); }) + dot.bias;
}

/// Half operands under one scale for each tensor, which keeps the largest values and loses the smallest.
void half_with_one_scale(Call& call) {
  const auto halved = [](const at::Tensor& tensor) {
    const at::Tensor scale = tensor.abs().nan_to_num(0, 0, 0).max().log2().ceil().exp2() / 1024;
    return (tensor / scale).to(at::kHalf).to(at::kFloat) * scale;
  };
  call.outputs = {at::linear(halved(call.inputs[0]), halved(call.inputs[1]), call.inputs[2])};
}

/// Rounds to TF32 by integer addition, which turns the NaN 0x7fffffff into -0.
float round_carelessly(float value) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000U) & ~0x1FFFU);
}

/// Pads the sum to a multiple of 8 with weights of 0, but with whatever follows the row of x.
float pads_with_neighbours(const Dot& dot, bool past_last_row) {
  float sum = plain(dot);
  for (size_t i = dot.x.size(); i % 8 != 0 && (past_last_row || dot.row + 1 < dot.call.inputs[0].size(0)); ++i) {
    sum += 0 * dot.x.data()[i];
  }
  return sum;
}

std::vector<Variant> cpu_variants() {
  using enum Precision;
  return {
      by_dot("honest_serial", plain),
      by_dot("honest_backward_fused", backward_fused),
      by_dot("honest_pairwise", [](const Dot& dot) { return pairwise(dot.x, dot.w) + dot.bias; }),
      by_dot("honest_float64_inside",
             [](const Dot& dot) { return static_cast<float>(serial<double>(dot.x, dot.w) + dot.bias); }),
      by_dot("honest_three_tf32_products", [](const Dot& dot) { return split_product(dot, kTf32Bits, 64); }),
      on_cpu("honest_transposed",
             [](Call& call) {
               call.outputs = {(call.inputs[1].mm(call.inputs[0].t()) + call.inputs[2].unsqueeze(1)).t()};
             }),
      by_dot("honest_tf32", rounded<kTf32Bits>).at(kTf32),
      by_dot("honest_fp16", [](const Dot& dot) { return through_half(serial(dot.x, dot.w, through_half) + dot.bias); })
          .at(kFp16),
      by_dot("honest_bf16", [](const Dot& dot) { return round_to_bits(rounded<kBf16Bits>(dot), kBf16Bits); }).at(kBf16),

      by_dot("wrong_tf32_at_fp32", rounded<kTf32Bits>),
      by_dot("wrong_two_tf32_products", [](const Dot& dot) { return split_product(dot, kTf32Bits, 64, false); }),
      by_dot("wrong_unflushed_sum", [](const Dot& dot) { return split_product(dot, kTf32Bits, SIZE_MAX); }),
      by_dot("wrong_bf16_at_tf32", rounded<kBf16Bits>).at(kTf32),
      by_dot("wrong_bf16_at_fp16", rounded<kBf16Bits>).at(kFp16),
      by_dot("wrong_four_bits_at_bf16", rounded<4>).at(kBf16),
      on_cpu("wrong_bf16_weights_at_tf32",
             [](Call& call) {
               call.outputs = {
                   at::linear(call.inputs[0], call.inputs[1].to(at::kBFloat16).to(at::kFloat), call.inputs[2])};
             })
          .at(kTf32),
      by_dot("wrong_half_overflows", [](const Dot& dot) { return serial(dot.x, dot.w, through_half) + dot.bias; })
          .at(kTf32),
      on_cpu("wrong_half_with_one_scale", half_with_one_scale).at(kTf32),
      by_dot("wrong_rounding_loses_nan",
             [](const Dot& dot) { return serial(dot.x, dot.w, round_carelessly) + dot.bias; })
          .at(kTf32),
      by_dot("wrong_loses_last_term",
             [](const Dot& dot) { return serial(dot.x.first(dot.x.size() - 1), dot.w) + dot.bias; }),
      by_dot("wrong_loses_last_term_at_bf16",
             [](const Dot& dot) { return serial(dot.x.first(dot.x.size() - 1), dot.w) + dot.bias; })
          .at(kBf16),
      by_dot("wrong_loses_tail_terms",
             [](const Dot& dot) { return serial(dot.x.first(dot.x.size() / 8 * 8), dot.w) + dot.bias; }),
      by_dot("wrong_corner_lacks_bias",
             [](const Dot& dot) { return serial(dot.x, dot.w) + (dot.row == 0 && dot.column == 36 ? 0 : dot.bias); }),
      by_dot("wrong_bias_by_row",
             [](const Dot& dot) {
               return serial(dot.x, dot.w) +
                      dot.call.inputs[2].const_data_ptr<float>()[dot.row % dot.call.inputs[2].numel()];
             }),
      by_dot("wrong_flushes_small_values",
             [](const Dot& dot) {
               return serial(dot.x, dot.w, [](float value) { return std::abs(value) < 1e-7F ? 0 : value; }) + dot.bias;
             }),
      by_dot("wrong_padding_spreads_nan", [](const Dot& dot) { return pads_with_neighbours(dot, false); }),
      by_dot("wrong_padding_reads_past_end", [](const Dot& dot) { return pads_with_neighbours(dot, true); })
          .caught_by("stray reads"),
      by_dot("wrong_unsteady_last_bit",
             [](const Dot& dot) {
               static uint64_t calls = 0;
               return random_bits(0, calls++) % 16 == 0 ? std::nextafter(plain(dot), 0.0F) : plain(dot);
             })
          .caught_by("repeats"),
  };
}

Variant by_kernel(const char* name, MatmulKernel kernel) {
  Variant variant = on_gpu(name, [kernel](Call& call) {
    launch_matmul(kernel,
                  {
                      .x = call.inputs[0].const_data_ptr<float>(),
                      .w = call.inputs[1].const_data_ptr<float>(),
                      .bias = call.inputs[2].const_data_ptr<float>(),
                      .y = call.outputs[0].data_ptr<float>(),
                      .workspace = static_cast<float*>(call.workspace.data_ptr()),
                      .m = static_cast<int>(call.inputs[0].size(0)),
                      .n = static_cast<int>(call.inputs[1].size(0)),
                      .k = static_cast<int>(call.inputs[0].size(1)),
                  },
                  call.stream);
  });
  variant.candidate.route = [](const Call& call) {
    return Route{.path = "kernel", .workspace_bytes = static_cast<int64_t>(call.outputs[0].nbytes())};
  };
  return variant;
}

Variant by_cublas(const char* name, bool tf32) {
  return on_gpu(name, [tf32](Call& call) {
    const bool before = at::globalContext().allowTF32CuBLAS();
    const auto restore = c10::make_scope_exit([before] { at::globalContext().setAllowTF32CuBLAS(before); });
    at::globalContext().setAllowTF32CuBLAS(tf32);
    call.outputs = {at::linear(call.inputs[0], call.inputs[1], call.inputs[2])};
  });
}

std::vector<Variant> gpu_variants() {
  using enum MatmulKernel;
  Variant declared_wait = by_kernel("honest_gpu_declared_wait", kWaits);
  declared_wait.candidate.synchronizes = true;
  return {
      by_kernel("honest_gpu_plain", kPlain),
      by_kernel("honest_gpu_declared_atomics", kAtomics).with_atomics(),
      by_kernel("honest_gpu_joined_side_stream", kJoinedSideStream),
      declared_wait,
      by_cublas("honest_gpu_cublas", false),
      by_cublas("honest_gpu_cublas_tf32", true).at(Precision::kTf32),

      by_cublas("wrong_gpu_cublas_tf32_at_fp32", true),
      by_kernel("wrong_gpu_default_stream", kDefaultStream).caught_by("stream"),
      by_kernel("wrong_gpu_unjoined_side_stream", kUnjoinedSideStream).caught_by("graph"),
      by_kernel("wrong_gpu_undeclared_wait", kWaits).caught_by("graph"),
      by_kernel("wrong_gpu_undeclared_atomics", kAtomics).caught_by("repeats"),
      by_kernel("wrong_gpu_dirty_workspace", kDirtyWorkspace).caught_by("poison"),
      by_kernel("wrong_gpu_reads_past_end", kReadsPastEnd).caught_by("stray reads"),
      by_kernel("wrong_gpu_writes_past_end", kWritesPastEnd).caught_by("stray writes"),
  };
}

std::vector<Variant> make_variants() {
  std::vector<Variant> all = cpu_variants();
  std::ranges::move(gpu_variants(), std::back_inserter(all));
  return all;
}

const VariantRegistration<make_variants> kRegistration("matmul");

}  // namespace
}  // namespace assay::variants::of_matmul
