// Variants of tanh.
#include <cmath>
#include <numbers>

#include "assay/tests/variants/variant.hpp"

namespace assay::variants::of_tanh {
namespace {

Variant by_element(const char* name, float (*function)(float)) {
  return on_cpu(name, [function](Call& call) {
    const auto* x = call.inputs[0].const_data_ptr<float>();
    std::transform(x, x + call.inputs[0].numel(), call.outputs[0].data_ptr<float>(), function);
  });
}

float exp_of_twice(float x) { return std::exp2(2 * std::numbers::log2e_v<float> * x); }

std::vector<Variant> make_variants() {
  return {
      by_element("honest_library", [](float x) { return std::tanh(x); }),
      by_element("honest_from_exp2", [](float x) { return 1 - 2 / (exp_of_twice(x) + 1); }),
      by_element("honest_from_sigmoid", [](float x) { return 2 / (1 + std::exp(-2 * x)) - 1; }),

      by_element("wrong_quotient_overflows", [](float x) { return (exp_of_twice(x) - 1) / (exp_of_twice(x) + 1); }),
      by_element("wrong_eleven_bits", [](float x) { return round_to_bits(std::tanh(x), 11); }),
      by_element("wrong_saturates_early",
                 [](float x) { return std::abs(x) > 2.5F ? std::copysign(1.0F, x) : std::tanh(x); }),
      by_element("wrong_clamp_drops_nan", [](float x) { return std::tanh(std::fmin(std::fmax(x, -20.0F), 20.0F)); }),
  };
}

const VariantRegistration<make_variants> kRegistration("tanh");

}  // namespace
}  // namespace assay::variants::of_tanh
