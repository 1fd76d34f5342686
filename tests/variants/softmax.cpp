// Variants of softmax.
#include <cmath>
#include <numbers>
#include <numeric>

#include "assay/tests/variants/gpu_kernels.hpp"
#include "assay/tests/variants/variant.hpp"

namespace assay::variants::of_softmax {
namespace {

using Row = std::vector<float>;

/// Turns a row of masked scores into probabilities, in place.
using RowFunction = std::function<void(Row&)>;
using Masker = std::function<at::Tensor(const at::Tensor& x, const at::Tensor& mask)>;

at::Tensor apply_mask(const at::Tensor& x, const at::Tensor& mask) { return x.masked_fill(mask == 0, -INFINITY); }

Variant by_row(const char* name, const RowFunction& function, const Masker& masker = apply_mask) {
  return on_cpu(name, [function, masker](Call& call) {
    const at::Tensor scores = masker(call.inputs[0], call.inputs[1]).contiguous();
    const int64_t width = scores.size(1);
    for (int64_t start = 0; start < scores.numel(); start += width) {
      Row row(scores.const_data_ptr<float>() + start, scores.const_data_ptr<float>() + start + width);
      function(row);
      std::ranges::copy(row, call.outputs[0].data_ptr<float>() + start);
    }
  });
}

float largest_of(const Row& row, float floor = -INFINITY) {
  return std::accumulate(row.begin(), row.end(), floor, [](float a, float b) { return std::fmax(a, b); });
}

/// exp(x - shift) over the sum of the first `terms` such values, plus `extra`.
void normalize(Row& row, float shift, size_t terms, float extra = 0) {
  for (float& value : row) {
    value = std::exp(value - shift);
  }
  const float sum = std::accumulate(row.begin(), row.begin() + static_cast<ptrdiff_t>(terms), extra);
  for (float& value : row) {
    value /= sum;
  }
}

void three_passes(Row& row) { normalize(row, largest_of(row), row.size()); }

void zeros_when_wide(Row& row) {
  three_passes(row);
  if (row.size() > 1024) {
    std::ranges::fill(row, 0.0F);
  }
}

/// One pass for the maximum and the sum, in powers of two, as attention kernels do it.
void online(Row& row, bool rescale, bool guard_empty_start) {
  const auto power = [](float difference) { return std::exp2(difference * std::numbers::log2e_v<float>); };
  float largest = -INFINITY;
  float sum = 0;
  for (const float value : row) {
    const float next = std::fmax(largest, value);
    const float shift = guard_empty_start && next == -INFINITY ? 0 : next;
    sum = sum * (rescale ? power(largest - shift) : 1) + power(value - shift);
    largest = next;
  }
  for (float& value : row) {
    value = power(value - largest) * (1 / sum);
  }
}

Variant in_type(const char* name, at::ScalarType dtype) {
  return on_cpu(name, [dtype](Call& call) {
    call.outputs = {apply_mask(call.inputs[0], call.inputs[1]).to(dtype).softmax(-1).to(at::kFloat)};
  });
}

Variant by_kernel(const char* name, bool barriers) {
  return on_gpu(name, [barriers](Call& call) {
    launch_softmax(call.inputs[0].const_data_ptr<float>(), call.inputs[1].const_data_ptr<float>(),
                   call.outputs[0].data_ptr<float>(), static_cast<int>(call.inputs[0].size(0)),
                   static_cast<int>(call.inputs[0].size(1)), barriers, call.stream);
  });
}

std::vector<Variant> make_variants() {
  return {
      by_row("honest_three_passes", three_passes),
      by_row("honest_online", [](Row& row) { online(row, true, true); }),
      in_type("honest_float64_inside", at::kDouble),
      in_type("honest_fp16", at::kHalf).at(Precision::kFp16),
      in_type("honest_bf16", at::kBFloat16).at(Precision::kBf16),
      by_kernel("honest_gpu_fast_exp", true),

      by_row("wrong_exp_overflows", [](Row& row) { normalize(row, 0, row.size()); }),
      by_row("wrong_maximum_from_zero", [](Row& row) { normalize(row, largest_of(row, 0), row.size()); }),
      by_row("wrong_sum_loses_tail",
             [](Row& row) { normalize(row, largest_of(row), row.size() > 256 ? row.size() / 256 * 256 : row.size()); }),
      by_row("wrong_sum_loses_last", [](Row& row) { normalize(row, largest_of(row), row.size() - 1); }),
      by_row("wrong_epsilon_in_sum", [](Row& row) { normalize(row, largest_of(row), row.size(), 1e-4F); }),
      by_row("wrong_online_without_rescale", [](Row& row) { online(row, false, true); }),
      by_row("wrong_masked_start_gives_nan", [](Row& row) { online(row, true, false); }),
      by_row("wrong_zeros_when_wide", zeros_when_wide),
      by_row("wrong_ignores_mask", three_passes, [](const at::Tensor& x, const at::Tensor&) { return x; }),
      by_row("wrong_transposed_mask", three_passes,
             [](const at::Tensor& x, const at::Tensor& mask) {
               return apply_mask(x, mask.size(0) == mask.size(1) ? mask.t() : mask);
             }),
      by_row("wrong_finite_mask", three_passes,
             [](const at::Tensor& x, const at::Tensor& mask) { return x + (mask - 1) * 1e4; }),
      in_type("wrong_fp16_at_fp32", at::kHalf),
      in_type("wrong_bf16_at_fp16", at::kBFloat16).at(Precision::kFp16),
      by_kernel("wrong_gpu_missing_barrier", false),
  };
}

const VariantRegistration<make_variants> kRegistration("softmax");

}  // namespace
}  // namespace assay::variants::of_softmax
