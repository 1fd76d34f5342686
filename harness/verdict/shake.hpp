// Shaken runs: a float64 reference, disturbed wherever an honest implementation would round.
#pragma once

#include <deque>
#include <unordered_map>

#include "assay/harness/base/precision.hpp"
#include "assay/harness/base/random.hpp"
#include "assay/harness/core/elementwise.hpp"
#include "assay/harness/core/tensors.hpp"

namespace assay {

/// Half the distance between neighbouring float32 numbers, relative to the lower end of their binade.
inline constexpr double kFloat32Unit = 0x1p-24;

/// A relative and an absolute step that part equal values and leave zero, and that no smooth function shows.
inline constexpr double kHairsBreadth = 1e-11;
inline constexpr double kOffZero = 1e-100;

/// What a cast to 16 bits inside a reference becomes: a rounding in a shaken run, and elsewhere nothing.
at::Tensor cast_down(const at::Tensor& tensor, Precision format);

struct Shaking {
  /// Multiplies every disturbance. A run with the opposite gain and the same key errs to the other side.
  double gain = 1;
  /// To find the boundaries within reach: every step is rounded in full, also in float32, and sorts part equal values.
  bool for_boundaries = false;
};

/// Runs a float32 reference with its matrix products and convolutions made in float64, and then rounded.
Tensors run_with_wide_products(const Reference& reference, const Tensors& inputs);

/// The disturbances of one run.
class Shaker {
 public:
  Shaker(Precision precision, uint64_t key, Shaking shaking = {});

  /// Runs `reference` with a dispatcher hook that shakes the products, norms, sums and activations inside it.
  Tensors run(const Reference& reference, const Tensors& inputs);

  /// A float64 copy of `tensor` with relative and absolute jitter of the given sizes, then rounded to `format`.
  at::Tensor shaken(const at::Tensor& tensor, double relative, double absolute = 0,
                    Precision format = Precision::kFp32);

  /// The same in place, for a float64 tensor.
  void shake(const at::Tensor& tensor, double relative, double absolute, Precision format = Precision::kFp32);

  /// `operand` rounded as this precision allows. A recurrent weight comes back at every step, and is rounded once.
  at::Tensor rounded(const at::Tensor& operand);

  /// Says that the tensor's values were held in 16 bits. What is computed from them may be rounded at every step.
  void note_format(const at::Tensor& tensor, Precision format);
  [[nodiscard]] Precision format_of(const at::Tensor& tensor) const;

  /// Says that it is float32 on purpose, beside 16-bit tensors, as master weights are. So is what is added to it.
  void note_wide(const at::Tensor& tensor);
  [[nodiscard]] bool is_wide(const at::Tensor& tensor) const;

  /// Rounds the float64 result of one such step in place, without a limit on its range.
  void round_step(const at::Tensor& tensor, Precision format);

  /// One whole rounding for the steps inside a fused operator. Equal values move apart, as their products would.
  void dither_step(const at::Tensor& tensor, Precision format);

  [[nodiscard]] Precision precision() const { return precision_; }
  [[nodiscard]] const Shaking& shaking() const { return shaking_; }

 private:
  Shake draw(double relative, double absolute, Precision format);

  /// In place, and unseen by autograd.
  static void apply(const at::Tensor& tensor, const Shake& shake);

  struct Held {
    /// Keeps the address from being used again, but not the values alive.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    /// kFp32 for a wide one.
    Precision format;
  };

  struct Rounded {
    at::Tensor operand;
    int64_t version;
    at::Tensor result;
  };

  Precision precision_;
  Shaking shaking_;
  Random random_;
  /// One for the whole run, so that a weight which is used again is rounded the same way again.
  double rounding_scale_;
  std::deque<Rounded> recent_;
  std::unordered_map<const c10::StorageImpl*, Held> held_;
};

}  // namespace assay
