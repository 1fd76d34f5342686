#include "assay/harness/verdict/shake.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <cmath>

#include "assay/harness/core/device.hpp"
#include "assay/harness/verdict/operator_kinds.hpp"

namespace assay {
namespace {

using shaking::Arguments;
using shaking::Kind;

// The one key that LibTorch leaves free for a mode of this kind. It sits above autograd, so the hook sees composite
// operators first, and then the operators that they call.
constexpr c10::DispatchKey kHookKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

thread_local Shaker* current_shaker = nullptr;
thread_local bool widens_products = false;
/// Within an operator whose results will be rounded as a whole.
thread_local bool inside_a_step = false;

bool has_memory(const at::Tensor& tensor) {
  return tensor.defined() && tensor.layout() == at::kStrided && tensor.has_storage() && !tensor._is_zerotensor() &&
         !tensor.is_meta();
}

bool is_float64(const c10::IValue& value) {
  return value.isTensor() && has_memory(value.toTensor()) &&
         c10::toRealValueType(value.toTensor().scalar_type()) == at::kDouble;
}

/// The jitter that leaves room for a serial float32 loop, whose error grows with the root of its length.
double jitter_for(int64_t terms) {
  constexpr double kFreeTerms = 64;
  return kFloat32Unit * std::sqrt(std::max(1.0, static_cast<double>(terms) / kFreeTerms));
}

/// Rounding cannot part equal scores, such as a row of masked ones at -1e9, so jitter must not.
at::Tensor tied_maxima(const at::Tensor& scores, int64_t axis) {
  const at::Tensor largest = scores.eq(scores.amax(axis, /*keepdim=*/true));
  return largest & largest.sum(axis, /*keepdim=*/true).gt(1);
}

void shake_arguments(Shaker& shaker, Kind kind, const Arguments& arguments, double jitter, Precision step_format) {
  const auto shake = [&](int index, double relative, Precision format) {
    const c10::AliasInfo* alias = arguments.schema.arguments()[index].alias_info();
    c10::IValue& value = arguments.values[index];
    if (is_float64(value) && (alias == nullptr || !alias->isWrite())) {
      value = relative == 0 ? shaker.rounded(value.toTensor()) : shaker.shaken(value.toTensor(), relative, 0, format);
    }
  };
  if (is_product(&kind) || kind == Kind::kConvolutionGradient) {
    const int first = kind == Kind::kAddedProduct ? 1 : 0;
    shake(first, jitter, shaker.precision());
    for (int other = first + 1; other < first + (kind == Kind::kConvolutionGradient ? 3 : 2); ++other) {
      shake(other, 0, shaker.precision());
    }
  } else if (kind == Kind::kSum || kind == Kind::kGradientSum || kind == Kind::kSoftmaxGradient) {
    shake(0, jitter, Precision::kFp32);
  } else if (kind == Kind::kSoftmax && arguments.values[0].toTensor().numel() > 0) {
    const at::Tensor scores = arguments.values[0].toTensor();
    shake(0, kFloat32Unit, Precision::kFp32);
    const at::Tensor tied = tied_maxima(scores.detach(), arguments.values[1].toInt());
    const at::Tensor values = arguments.values[0].toTensor().variable_data();
    values.copy_(scores.detach().where(tied, values));
  } else if (kind == Kind::kOrder && shaker.shaking().for_boundaries) {
    const c10::IValue* stable = arguments.named("stable");
    if (stable == nullptr || !stable->toBool()) {
      arguments.values[0] = shaker.shaken(arguments.values[0].toTensor(), kHairsBreadth, kOffZero);
    }
  }
  // A kernel may round the mean, or the difference from the maximum. The argument is a copy by now.
  if (centres_its_input(kind, arguments) && arguments.values[0].toTensor().numel() > 0) {
    // The upstream gradient of a sum is one value throughout.
    const bool is_gradient = kind == Kind::kGradientSum || kind == Kind::kSoftmaxGradient;
    const at::Tensor& centred = arguments.values[0].toTensor();
    is_gradient ? shaker.dither_step(centred, step_format) : shaker.round_step(centred, step_format);
  }
}

/// Fused attention takes each row's sum of softmax times gradient from its saved result, which was rounded. That moves
/// the whole row alike. Returns what this adds to the gradient of the scores.
at::Tensor error_of_a_saved_result(Shaker& shaker, const Arguments& arguments, Precision format) {
  const at::Tensor softmax = arguments.values[1].toTensor().detach();
  const at::Tensor squares =
      (arguments.values[0].toTensor().detach() * softmax).sum(arguments.values[2].toInt(), /*keepdim=*/true).square();
  const at::Tensor typical = squares.nan_to_num(0, 0).mean(squares.dim() > 1 ? -2 : -1, /*keepdim=*/true);
  const at::Tensor size = (squares + typical).sqrt();
  // In float32, the roundings of the two sums outweigh that of the result.
  const double unit = std::max(rounding_unit(format) / 2, 2 * kFloat32Unit);
  return softmax * (size * shaker.shaken(at::zeros_like(size), 0, unit));
}

bool gives_logarithms(const Arguments& arguments) { return arguments.schema.name() == "aten::_log_softmax"; }

/// A random error of one float32 rounding of each score.
at::Tensor rounding_of(Shaker& shaker, const at::Tensor& scores) {
  // Beyond it lie masked rows, which a kernel must get right although a log-sum-exp has lost their length.
  constexpr double kLargestScore = 0x1p20;
  const at::Tensor size = scores.abs();
  return size.where(size < kLargestScore, 0) * shaker.shaken(at::zeros_like(size), 0, kFloat32Unit);
}

/// A backward pass may recompute a softmax from each row's log-sum-exp, which was rounded to float32. Unlike an error
/// of the scores, that also moves a probability near 1. Returns the error of the logarithms, where it matters.
///
/// Attention recomputes the scores too. They then round differently, so a row of their gradient no longer sums to 0.
at::Tensor errors_of_recomputing(Shaker& shaker, const Arguments& arguments) {
  // Found by trial: with 2, PyTorch's own attention fails at times on `ties`, whose equal terms all round one way.
  constexpr double kRoundings = 4;
  const at::Tensor& scores = arguments.values[0].toTensor();
  if (!scores.requires_grad() || scores.numel() == 0 || shaker.precision() != Precision::kFp32) {
    return {};
  }
  if (!gives_logarithms(arguments)) {
    const at::Tensor factor = rounding_of(shaker, scores.detach()).mul_(kRoundings).exp_();
    scores.register_hook(
        [factor](const at::Tensor& gradient) { return gradient.defined() ? gradient * factor : gradient; });
  }
  return rounding_of(shaker, scores.detach().amax(arguments.values[1].toInt(), /*keepdim=*/true));
}

/// Makes a product of float32 tensors in float64. Its one result is rounded, and written back if the call is in place.
template <typename PassOn>
void widen_product(const Arguments& arguments, torch::jit::Stack& stack, const PassOn& pass_on) {
  const c10::impl::ExcludeDispatchKeyGuard inner_calls_as_they_are(kHookKey);
  at::Tensor written;
  bool has_widened = false;
  for (size_t i = 0; i < arguments.schema.arguments().size(); ++i) {
    c10::IValue& value = arguments.values[i];
    if (value.isTensor() && value.toTensor().defined() && value.toTensor().scalar_type() == at::kFloat) {
      if (arguments.schema.is_mutable({c10::SchemaArgType::input, i})) {
        written = value.toTensor();
      }
      value = value.toTensor().to(at::kDouble);
      has_widened = true;
    }
  }
  pass_on();
  if (has_widened) {
    const at::Tensor result = stack.back().toTensor();
    stack.back() = written.defined() ? written.resize_(result.sizes()).copy_(result) : result.to(at::kFloat);
  }
}

Precision coarsest_format(const Shaker& shaker, c10::ArrayRef<c10::IValue> values) {
  Precision format = Precision::kFp32;
  for (const c10::IValue& value : values) {
    if (value.isTensor()) {
      format = std::max(format, shaker.format_of(value.toTensor()));
    } else if (value.isTensorList()) {
      for (const at::Tensor& tensor : value.toTensorVector()) {
        format = std::max(format, shaker.format_of(tensor));
      }
    }
  }
  return format;
}

/// Whether an operand that is not broadcast is wide.
bool has_wide_operand(const Shaker& shaker, c10::ArrayRef<c10::IValue> values) {
  int64_t largest = 0;
  int64_t largest_wide = -1;
  for (const c10::IValue& value : values) {
    if (value.isTensor() && has_memory(value.toTensor())) {
      largest = std::max(largest, value.toTensor().numel());
      largest_wide = std::max(largest_wide, shaker.is_wide(value.toTensor()) ? value.toTensor().numel() : -1);
    }
  }
  return largest_wide == largest;
}

/// Passes the call on, with the disturbances of its kind before and after.
template <typename PassOn>
void shake_call(Shaker& shaker, Kind kind, const Arguments& arguments, Precision format, torch::jit::Stack& stack,
                const PassOn& pass_on) {
  const c10::impl::ExcludeDispatchKeyGuard inner_calls_unshaken(kHookKey);
  const double jitter = jitter_for(sum_length(kind, arguments));
  shake_arguments(shaker, kind, arguments, jitter, format);
  const bool from_saved =
      kind == Kind::kSoftmaxGradient && is_float64(arguments.values[1]) && arguments.values[1].toTensor().dim() > 0;
  const at::Tensor shift = from_saved ? error_of_a_saved_result(shaker, arguments, format) : at::Tensor();
  const at::Tensor log_shift = kind == Kind::kSoftmax ? errors_of_recomputing(shaker, arguments) : at::Tensor();
  pass_on();

  const bool absolute = kind == Kind::kSaturating || kind == Kind::kRecurrentCell;
  const auto results = torch::jit::last(stack, arguments.schema.returns().size());
  // A cell's last result serves the backward pass alone.
  for (const c10::IValue& result : results.slice(0, results.size() - (kind == Kind::kRecurrentCell ? 1 : 0))) {
    if (is_float64(result) && kind != Kind::kOrder) {
      shaker.shake(result.toTensor(), absolute ? 0 : jitter, absolute ? kFloat32Unit : 0);
    }
  }
  if (shift.defined()) {
    results[0].toTensor().variable_data().add_(shift);
  }
  if (log_shift.defined() && gives_logarithms(arguments)) {
    results[0].toTensor().variable_data().add_(log_shift);
  } else if (log_shift.defined()) {
    // Not in place: the softmax that autograd saved must still sum to 1.
    stack.back() = results[0].toTensor() * log_shift.exp();
  }
}

void hook(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto pass_on = [&] {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kHookKey), stack);
  };
  const c10::FunctionSchema& schema = op.schema();
  const Kind* kind = shaking::kind_of(schema.name());
  const Arguments arguments{schema, stack->data() + stack->size() - schema.arguments().size()};
  if (current_shaker == nullptr) {
    widens_products&& is_product(kind) ? widen_product(arguments, *stack, pass_on) : pass_on();
    return;
  }

  Shaker& shaker = *current_shaker;
  const auto operands = torch::jit::last(*stack, schema.arguments().size());
  const Precision coarsest = coarsest_format(shaker, operands);
  const bool is_wide =
      has_wide_operand(shaker, operands) && (!stores_halves(coarsest) || shaking::accumulates(schema.name()));
  const Precision format = is_wide ? Precision::kFp32 : coarsest;
  const bool is_step =
      !inside_a_step && (stores_halves(format) || shaker.shaking().for_boundaries) && shaking::rounds_results(op, kind);
  {
    const auto restore = c10::make_scope_exit(
        [outer = std::exchange(inside_a_step, inside_a_step || is_step)] { inside_a_step = outer; });
    kind != nullptr&& is_float64(arguments.values[0]) ? shake_call(shaker, *kind, arguments, format, *stack, pass_on)
                                                      : pass_on();
  }
  const auto results = torch::jit::last(*stack, schema.returns().size());
  for (size_t i = 0; i < results.size(); ++i) {
    const c10::AliasInfo* alias = schema.returns()[i].alias_info();
    if (is_float64(results[i]) && (alias == nullptr || alias->isWrite())) {
      is_wide ? shaker.note_wide(results[i].toTensor()) : shaker.note_format(results[i].toTensor(), format);
      if (is_step) {
        shaker.round_step(results[i].toTensor(), format);
      }
    }
  }
}

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {  // NOLINT: LibTorch's registration macro
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&hook>());
}

}  // namespace

Tensors run_with_wide_products(const Reference& reference, const Tensors& inputs) {
  const auto restore =
      c10::make_scope_exit([outer = std::exchange(widens_products, true)] { widens_products = outer; });
  const c10::impl::IncludeDispatchKeyGuard hooked(kHookKey);
  return reference(inputs);
}

at::Tensor cast_down(const at::Tensor& tensor, Precision format) {
  if (current_shaker == nullptr || !is_float64(tensor)) {
    return tensor;
  }
  at::Tensor result = current_shaker->shaken(tensor, 0, 0, format);
  current_shaker->note_format(result, format);
  return result;
}

Shaker::Shaker(Precision precision, uint64_t key, Shaking shaking)
    : precision_(precision), shaking_(shaking), random_(key), rounding_scale_(1 + to_unit(random_.bits())) {}

void Shaker::note_format(const at::Tensor& tensor, Precision format) {
  if (stores_halves(format) && has_memory(tensor)) {
    const c10::Storage& storage = tensor.storage();
    Held& held = held_.try_emplace(storage.unsafeGetStorageImpl(), storage.getWeakStorageImpl(), format).first->second;
    held.format = std::max(held.format, format);
  }
}

void Shaker::note_wide(const at::Tensor& tensor) {
  if (has_memory(tensor)) {
    held_.try_emplace(tensor.storage().unsafeGetStorageImpl(), tensor.storage().getWeakStorageImpl(), Precision::kFp32);
  }
}

bool Shaker::is_wide(const at::Tensor& tensor) const {
  return !held_.empty() && has_memory(tensor) && held_.contains(tensor.storage().unsafeGetStorageImpl()) &&
         !stores_halves(format_of(tensor));
}

Precision Shaker::format_of(const at::Tensor& tensor) const {
  if (held_.empty() || !has_memory(tensor)) {
    return Precision::kFp32;
  }
  const auto found = held_.find(tensor.storage().unsafeGetStorageImpl());
  return found == held_.end() ? Precision::kFp32 : found->second.format;
}

void Shaker::round_step(const at::Tensor& tensor, Precision format) {
  // A kernel rounds some steps and not others. With this share, one that rounds them all stays within the margins.
  constexpr double kStepShare = 0.6;
  if (shaking_.for_boundaries || stores_halves(format)) {
    const double gain = shaking_.gain * (shaking_.for_boundaries ? 1 : kStepShare);
    apply(tensor, {.format = format, .scale = rounding_scale_, .gain = gain, .any_range = true});
  }
}

void Shaker::dither_step(const at::Tensor& tensor, Precision format) {
  // A relative rounding error is largest just above a power of two. This is its mean share of that.
  constexpr double kMeanOverBinade = 0.73;
  if (shaking_.for_boundaries || !stores_halves(format)) {
    round_step(tensor, format);
  } else {
    shake(tensor, kMeanOverBinade * rounding_unit(format), 0);
  }
}

Tensors Shaker::run(const Reference& reference, const Tensors& inputs) {
  Shaker* const outer = std::exchange(current_shaker, this);
  const auto restore = c10::make_scope_exit([outer] { current_shaker = outer; });
  const c10::impl::IncludeDispatchKeyGuard hooked(kHookKey);
  return reference(inputs);
}

at::Tensor Shaker::rounded(const at::Tensor& operand) {
  constexpr size_t kKeptOperands = 2;
  constexpr int64_t kMaxKeptElements = int64_t{1} << 22;
  if (operand.is_inference() || (operand.requires_grad() && c10::GradMode::is_enabled()) ||
      operand.numel() > kMaxKeptElements) {
    return shaken(operand, 0, 0, precision_);
  }
  for (const Rounded& kept : recent_) {
    if (kept.operand.is_set_to(operand) && kept.version == operand._version()) {
      random_.bits();  // As `shaken` draws, so that later jitter does not depend on what is kept.
      return kept.result;
    }
  }
  if (recent_.size() == kKeptOperands) {
    recent_.pop_front();
  }
  return recent_.emplace_back(operand.detach(), operand._version(), shaken(operand, 0, 0, precision_)).result;
}

at::Tensor Shaker::shaken(const at::Tensor& tensor, double relative, double absolute, Precision format) {
  const c10::impl::ExcludeDispatchKeyGuard unshaken(kHookKey);
  const Shake shake = draw(relative, absolute, format);
  // Autograd sees a plain copy, so the disturbance passes gradients through.
  if (tensor.scalar_type() != at::kDouble || !tensor.is_contiguous() || tensor.is_neg() ||
      (tensor.requires_grad() && c10::GradMode::is_enabled())) {
    at::Tensor copy = tensor.to(tensor.is_complex() ? at::kComplexDouble : at::kDouble, /*non_blocking=*/false,
                                /*copy=*/true, at::MemoryFormat::Contiguous);
    apply(copy, shake);
    return copy;
  }
  at::Tensor result = at::empty(tensor.sizes(), tensor.options());
  shake_values(queue_of(result.device()), shake, tensor.const_data_ptr<double>(), result.data_ptr<double>(),
               result.numel());
  return result;
}

void Shaker::shake(const at::Tensor& tensor, double relative, double absolute, Precision format) {
  apply(tensor, draw(relative, absolute, format));
}

Shake Shaker::draw(double relative, double absolute, Precision format) {
  return {.key = random_.bits(),
          .relative = shaking_.gain * relative,
          .absolute = shaking_.gain * absolute,
          .format = format,
          .scale = rounding_scale_,
          .gain = shaking_.gain};
}

void Shaker::apply(const at::Tensor& tensor, const Shake& shake) {
  const c10::impl::ExcludeDispatchKeyGuard unshaken(kHookKey);
  const bool is_dense = tensor.is_non_overlapping_and_dense();
  const at::Tensor dense = is_dense ? tensor : tensor.variable_data().contiguous();
  auto* values = static_cast<double*>(dense.data_ptr());
  shake_values(queue_of(dense.device()), shake, values, values, dense.numel() * (dense.is_complex() ? 2 : 1));
  if (!is_dense && std::ranges::count(tensor.strides(), 0) == 0) {
    tensor.variable_data().copy_(dense);
  }
}

}  // namespace assay
