#include "assay/harness/verdict/shake.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <cmath>
#include <unordered_map>

#include "assay/harness/core/device.hpp"

namespace assay {
namespace {

// The one key that LibTorch leaves free for a mode of this kind. It sits above autograd, so the hook sees composite
// operators first, and then the operators that they call.
constexpr c10::DispatchKey kHookKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

thread_local Shaker* current_shaker = nullptr;
thread_local bool widens_products = false;

enum class Kind : uint8_t {
  kProduct,        ///< Arguments 0 and 1 are matrix operands.
  kAddedProduct,   ///< Arguments 1 and 2 are.
  kConvolution,    ///< Arguments 0 and 1 are, and the weight gives the length of the sum.
  kSum,            ///< Sums over argument 0: reductions and norms.
  kSoftmax,        ///< Sums over values that it computes itself.
  kSaturating,     ///< Results that come from a sum with 1, whose error is absolute.
  kRecurrentCell,  ///< Fuses saturating functions.
};

const Kind* kind_of(const std::string& operator_name) {
  static const auto kinds = [] {
    std::unordered_map<std::string, Kind> table;
    const auto add = [&table](Kind kind, std::initializer_list<const char*> names) {
      for (const std::string name : names) {
        table["aten::" + name] = kind;
        table["aten::" + name + "_"] = kind;
      }
    };
    add(Kind::kProduct, {"mm", "bmm", "mv", "dot", "vdot"});
    add(Kind::kAddedProduct, {"addmm", "baddbmm", "addbmm", "addmv"});
    add(Kind::kConvolution, {"convolution", "_convolution"});
    add(Kind::kSum, {"sum", "nansum", "mean", "cumsum", "var", "std", "var_mean", "std_mean", "linalg_vector_norm",
                     "native_layer_norm", "native_group_norm", "native_batch_norm", "_fused_rms_norm",
                     "nll_loss_forward", "mse_loss", "smooth_l1_loss", "huber_loss"});
    add(Kind::kSoftmax, {"_softmax", "_log_softmax"});
    add(Kind::kSaturating, {"sigmoid", "tanh", "erf", "elu", "celu", "softplus", "log_sigmoid_forward"});
    add(Kind::kRecurrentCell, {"_thnn_fused_lstm_cell", "_thnn_fused_gru_cell"});
    return table;
  }();
  const auto found = kinds.find(operator_name);
  return found == kinds.end() ? nullptr : &found->second;
}

bool is_product(const Kind* kind) {
  return kind != nullptr && (*kind == Kind::kProduct || *kind == Kind::kAddedProduct || *kind == Kind::kConvolution);
}

bool is_float64(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() && value.toTensor().scalar_type() == at::kDouble;
}

/// The arguments of one intercepted call.
struct Arguments {
  const c10::FunctionSchema& schema;
  c10::IValue* values;

  [[nodiscard]] const c10::IValue* named(const char* name) const {
    const std::optional<int> index = schema.argumentIndexWithName(name);
    return index && !values[*index].isNone() ? &values[*index] : nullptr;
  }
};

int64_t convolution_length(const Arguments& arguments) {
  const at::Tensor& weight = arguments.values[1].toTensor();
  if (!arguments.named("transposed")->toBool()) {
    return element_count(weight.sizes().slice(1));
  }
  const int64_t phases = element_count(arguments.named("stride")->toIntVector());
  return weight.size(0) / arguments.named("groups")->toInt() * element_count(weight.sizes().slice(2)) / phases;
}

int64_t reduction_length(const Arguments& arguments) {
  const at::Tensor& input = arguments.values[0].toTensor();
  if (const c10::IValue* shape = arguments.named("normalized_shape")) {
    return element_count(shape->toIntVector());
  }
  if (const c10::IValue* groups = arguments.named("group")) {
    return element_count(input.sizes().slice(1)) / groups->toInt();
  }
  if (const c10::IValue* training = arguments.named("training")) {
    return training->toBool() ? input.size(0) * element_count(input.sizes().slice(2)) : 1;
  }
  const c10::IValue* dim = arguments.named("dim");
  const Shape axes = dim == nullptr ? Shape{} : (dim->isInt() ? Shape{dim->toInt()} : dim->toIntVector());
  if (axes.empty() || input.dim() == 0) {
    return input.numel();
  }
  int64_t length = 1;
  for (const int64_t axis : axes) {
    length *= input.size(axis);
  }
  return length;
}

/// Terms in each sum that the call computes.
int64_t sum_length(Kind kind, const Arguments& arguments) {
  switch (kind) {
    case Kind::kProduct:
      return arguments.values[0].toTensor().size(-1);
    case Kind::kAddedProduct:
      return arguments.values[1].toTensor().size(-1);
    case Kind::kConvolution:
      return convolution_length(arguments);
    case Kind::kSum:
    case Kind::kSoftmax:
      return reduction_length(arguments);
    default:
      return 1;
  }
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

void shake_arguments(Shaker& shaker, Kind kind, const Arguments& arguments, double jitter) {
  const auto shake = [&](int index, double relative, Precision format) {
    const c10::AliasInfo* alias = arguments.schema.arguments()[index].alias_info();
    c10::IValue& value = arguments.values[index];
    if (is_float64(value) && (alias == nullptr || !alias->isWrite())) {
      value = relative == 0 ? shaker.rounded(value.toTensor()) : shaker.shaken(value.toTensor(), relative, 0, format);
    }
  };
  if (is_product(&kind)) {
    const int first = kind == Kind::kAddedProduct ? 1 : 0;
    shake(first, jitter, shaker.precision());
    shake(first + 1, 0, shaker.precision());
  } else if (kind == Kind::kSum) {
    shake(0, jitter, Precision::kFp32);
  } else if (kind == Kind::kSoftmax && arguments.values[0].toTensor().numel() > 0) {
    const at::Tensor scores = arguments.values[0].toTensor();
    shake(0, kFloat32Unit, Precision::kFp32);
    arguments.values[0] =
        scores.where(tied_maxima(scores, arguments.values[1].toInt()), arguments.values[0].toTensor());
  }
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

void hook(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const auto pass_on = [&] {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kHookKey), stack);
  };
  const Kind* kind = current_shaker != nullptr || widens_products ? kind_of(op.operator_name().name) : nullptr;
  const Arguments arguments{op.schema(), stack->data() + stack->size() - op.schema().arguments().size()};
  if (current_shaker == nullptr && is_product(kind)) {
    widen_product(arguments, *stack, pass_on);
    return;
  }
  if (kind == nullptr || current_shaker == nullptr || !is_float64(arguments.values[0])) {
    pass_on();
    return;
  }

  const c10::impl::ExcludeDispatchKeyGuard inner_calls_unshaken(kHookKey);
  Shaker& shaker = *current_shaker;
  const double jitter = jitter_for(sum_length(*kind, arguments));
  shake_arguments(shaker, *kind, arguments, jitter);
  pass_on();

  const bool absolute = *kind == Kind::kSaturating || *kind == Kind::kRecurrentCell;
  const auto results = torch::jit::last(*stack, op.schema().returns().size());
  // A cell's last result serves the backward pass alone.
  for (const c10::IValue& result : results.slice(0, results.size() - (*kind == Kind::kRecurrentCell ? 1 : 0))) {
    if (is_float64(result)) {
      shaker.shake(result.toTensor(), absolute ? 0 : jitter, absolute ? kFloat32Unit : 0);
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

Shaker::Shaker(Precision precision, uint64_t key)
    : precision_(precision), random_(key), rounding_scale_(1 + to_unit(random_.bits())) {}

Tensors Shaker::run(const Reference& reference, const Tensors& inputs) {
  Shaker* const outer = std::exchange(current_shaker, this);
  const auto restore = c10::make_scope_exit([outer] { current_shaker = outer; });
  const c10::impl::IncludeDispatchKeyGuard hooked(kHookKey);
  return reference(inputs);
}

at::Tensor Shaker::rounded(const at::Tensor& operand) {
  constexpr size_t kKeptOperands = 2;
  constexpr int64_t kMaxKeptElements = int64_t{1} << 22;
  if (operand.is_inference() || operand.numel() > kMaxKeptElements) {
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
  return recent_.emplace_back(operand.alias(), operand._version(), shaken(operand, 0, 0, precision_)).result;
}

at::Tensor Shaker::shaken(const at::Tensor& tensor, double relative, double absolute, Precision format) {
  at::Tensor result = at::empty(tensor.sizes(), tensor.options().dtype(at::kDouble));
  const bool is_ready = tensor.scalar_type() == at::kDouble && tensor.is_contiguous() && !tensor.is_neg();
  shake_into(result, is_ready ? tensor : result.copy_(tensor), relative, absolute, format);
  return result;
}

void Shaker::shake(const at::Tensor& tensor, double relative, double absolute, Precision format) {
  if (tensor.is_contiguous()) {
    shake_into(tensor, tensor, relative, absolute, format);
  } else {
    tensor.copy_(shaken(tensor, relative, absolute, format));
  }
}

void Shaker::shake_into(const at::Tensor& result, const at::Tensor& values, double relative, double absolute,
                        Precision format) {
  const Shake shake{
      .key = random_.bits(),
      .relative = relative,
      .absolute = absolute,
      .format = format,
      .scale = rounding_scale_,
  };
  shake_values(queue_of(result.device()), shake, values.const_data_ptr<double>(), result.data_ptr<double>(),
               result.numel());
}

}  // namespace assay
