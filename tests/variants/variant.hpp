// Deliberately wrong and honest implementations, which measure the power of the verdict and the guards.
#pragma once

#include <map>

#include "assay/harness/spec/registry.hpp"

namespace assay::variants {

/// A candidate whose name starts with "wrong_" or "honest_", with the precision that it claims.
struct Variant {
  Candidate candidate;
  Precision precision = Precision::kFp32;
  /// If set, this guard must be among those that catch it.
  std::string guard;

  [[nodiscard]] bool is_wrong() const { return candidate.name.starts_with("wrong_"); }

  [[nodiscard]] Variant at(Precision claimed) && {
    precision = claimed;
    return std::move(*this);
  }
  [[nodiscard]] Variant caught_by(std::string guard_name) && {
    guard = std::move(guard_name);
    return std::move(*this);
  }
  [[nodiscard]] Variant with_atomics() && {
    candidate.uses_atomics = true;
    return std::move(*this);
  }
};

Variant on_cpu(std::string name, std::function<void(Call&)> run);
Variant on_gpu(std::string name, std::function<void(Call&)> run);

/// The variants of each operator, by its name.
std::map<std::string, std::vector<Variant> (*)()>& variant_makers();

/// An object of this type at namespace scope adds an operator's variants to the program.
template <std::vector<Variant> (*Make)()>
class VariantRegistration {
 public:
  explicit VariantRegistration(const char* operator_name) noexcept : registration_(operator_name, candidates) {
    variant_makers()[operator_name] = Make;
  }

 private:
  static std::vector<Candidate> candidates() {
    std::vector<Candidate> all;
    for (const Variant& variant : Make()) {
      all.push_back(variant.candidate);
    }
    return all;
  }

  Registration registration_;
};

/// The value nearest to `value` that has `fraction_bits` bits after the point, or the next toward zero.
float round_to_bits(float value, int fraction_bits);
float truncate_to_bits(float value, int fraction_bits);

inline constexpr int kTf32Bits = 10;
inline constexpr int kBf16Bits = 7;

}  // namespace assay::variants
