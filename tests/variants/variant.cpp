#include "assay/tests/variants/variant.hpp"

#include <bit>
#include <cmath>

namespace assay::variants {
namespace {

constexpr int kFloat32Bits = 23;

Variant make(std::string name, std::function<void(Call&)> run, bool gpu) {
  return {.candidate = {.name = std::move(name),
                        .run = std::move(run),
                        .on_cpu = !gpu,
                        .on_cuda = gpu,
                        .coverage = Coverage::kOnRequest}};
}

}  // namespace

Variant on_cpu(std::string name, std::function<void(Call&)> run) {
  return make(std::move(name), std::move(run), false);
}

Variant on_gpu(std::string name, std::function<void(Call&)> run) { return make(std::move(name), std::move(run), true); }

std::map<std::string, std::vector<Variant> (*)()>& variant_makers() {
  static std::map<std::string, std::vector<Variant> (*)()> makers;
  return makers;
}

float truncate_to_bits(float value, int fraction_bits) {
  const uint32_t kept = ~0U << static_cast<uint32_t>(kFloat32Bits - fraction_bits);
  return std::isfinite(value) ? std::bit_cast<float>(std::bit_cast<uint32_t>(value) & kept) : value;
}

float round_to_bits(float value, int fraction_bits) {
  const uint32_t half = 1U << static_cast<uint32_t>(kFloat32Bits - fraction_bits - 1);
  return std::isfinite(value)
             ? truncate_to_bits(std::bit_cast<float>(std::bit_cast<uint32_t>(value) + half), fraction_bits)
             : value;
}

}  // namespace assay::variants
