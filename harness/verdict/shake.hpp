// Shaken runs: a float64 reference, disturbed wherever an honest implementation would round.
#pragma once

#include <deque>

#include "assay/harness/base/precision.hpp"
#include "assay/harness/base/random.hpp"
#include "assay/harness/core/tensors.hpp"

namespace assay {

/// Half the distance between neighbouring float32 numbers, relative to the lower end of their binade.
inline constexpr double kFloat32Unit = 0x1p-24;

/// Runs a float32 reference with its matrix products and convolutions made in float64, and then rounded.
Tensors run_with_wide_products(const Reference& reference, const Tensors& inputs);

/// The disturbances of one run.
class Shaker {
 public:
  Shaker(Precision precision, uint64_t key);

  /// Runs `reference` with a dispatcher hook that shakes the products, norms, sums and activations inside it.
  Tensors run(const Reference& reference, const Tensors& inputs);

  /// A float64 copy of `tensor` with relative and absolute jitter of the given sizes, then rounded to `format`.
  at::Tensor shaken(const at::Tensor& tensor, double relative, double absolute = 0,
                    Precision format = Precision::kFp32);

  /// The same in place, for a float64 tensor.
  void shake(const at::Tensor& tensor, double relative, double absolute, Precision format = Precision::kFp32);

  /// `operand` rounded as this precision allows. A recurrent weight comes back at every step, and is rounded once.
  at::Tensor rounded(const at::Tensor& operand);

  [[nodiscard]] Precision precision() const { return precision_; }

 private:
  /// Both are contiguous and float64.
  void shake_into(const at::Tensor& result, const at::Tensor& values, double relative, double absolute,
                  Precision format);

  struct Rounded {
    at::Tensor operand;
    int64_t version;
    at::Tensor result;
  };

  Precision precision_;
  Random random_;
  /// One for the whole run, so that a weight which is used again is rounded the same way again.
  double rounding_scale_;
  std::deque<Rounded> recent_;
};

}  // namespace assay
