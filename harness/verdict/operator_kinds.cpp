#include "assay/harness/verdict/operator_kinds.hpp"

#include <unordered_map>
#include <unordered_set>

#include "assay/harness/base/shape.hpp"

namespace assay::shaking {
namespace {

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

}  // namespace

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
    add(Kind::kSaturating, {"sigmoid", "tanh", "erf", "elu", "celu", "softplus", "mish", "log_sigmoid_forward"});
    add(Kind::kRecurrentCell, {"_thnn_fused_lstm_cell", "_thnn_fused_gru_cell"});
    add(Kind::kConvolutionGradient, {"convolution_backward"});
    add(Kind::kGradientSum, {"native_layer_norm_backward", "native_group_norm_backward", "native_batch_norm_backward",
                             "_fused_rms_norm_backward", "_log_softmax_backward_data", "embedding_dense_backward"});
    add(Kind::kSoftmaxGradient, {"_softmax_backward_data"});
    add(Kind::kOrder, {"topk", "sort", "kthvalue"});
    return table;
  }();
  const auto found = kinds.find(operator_name);
  return found == kinds.end() ? nullptr : &found->second;
}

bool is_product(const Kind* kind) {
  return kind != nullptr && (*kind == Kind::kProduct || *kind == Kind::kAddedProduct || *kind == Kind::kConvolution);
}

bool accumulates(std::string_view operator_name) {
  static const std::unordered_set<std::string_view> names{"aten::add",     "aten::sub",  "aten::addcmul",
                                                          "aten::addcdiv", "aten::lerp", "aten::index_add"};
  operator_name.remove_suffix(operator_name.ends_with('_') ? 1 : 0);
  return names.contains(operator_name);
}

bool rounds_results(const c10::OperatorHandle& op, const Kind* kind) {
  static const std::unordered_set<std::string_view> selections{"abs",
                                                               "ceil",
                                                               "clamp",
                                                               "clamp_max",
                                                               "clamp_min",
                                                               "clone",
                                                               "conj_physical",
                                                               "copysign",
                                                               "floor",
                                                               "fmax",
                                                               "fmin",
                                                               "frac",
                                                               "hardtanh",
                                                               "hardtanh_backward",
                                                               "masked_fill",
                                                               "maximum",
                                                               "minimum",
                                                               "nan_to_num",
                                                               "neg",
                                                               "positive",
                                                               "relu",
                                                               "relu6",
                                                               "round",
                                                               "sgn",
                                                               "sign",
                                                               "threshold",
                                                               "threshold_backward",
                                                               "trunc",
                                                               "where",
                                                               "clip",
                                                               "max",
                                                               "min"};
  static const std::unordered_set<std::string_view> others{"avg_pool2d",
                                                           "avg_pool3d",
                                                           "avg_pool2d_backward",
                                                           "avg_pool3d_backward",
                                                           "cumprod",
                                                           "gelu",
                                                           "gelu_backward",
                                                           "glu",
                                                           "glu_backward",
                                                           "index_add",
                                                           "leaky_relu",
                                                           "logsumexp",
                                                           "mse_loss_backward",
                                                           "nll_loss_backward",
                                                           "prod",
                                                           "scatter_add"};
  if (kind != nullptr) {
    return *kind != Kind::kOrder;
  }
  std::string_view name = op.operator_name().name;
  name.remove_prefix(name.find("::") + 2);
  name.remove_suffix(name.ends_with('_') ? 1 : 0);
  return op.hasTag(at::Tag::pointwise) ? !selections.contains(name) : others.contains(name);
}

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
    case Kind::kConvolutionGradient:
    case Kind::kGradientSum:
    case Kind::kSoftmaxGradient: {
      const at::Tensor& upstream = arguments.values[0].toTensor();
      const int64_t row = upstream.dim() == 0 ? 1 : upstream.size(kind == Kind::kConvolutionGradient ? 1 : -1);
      return kind == Kind::kSoftmaxGradient ? row : std::max(row, upstream.numel() / std::max<int64_t>(row, 1));
    }
    default:
      return 1;
  }
}

bool centres_its_input(Kind kind, const Arguments& arguments) {
  const std::string& name = arguments.schema.name();
  const bool is_norm = name.starts_with("aten::native_") || name == "aten::_fused_rms_norm_backward";
  return kind == Kind::kSoftmax || kind == Kind::kSoftmaxGradient || is_norm;
}

}  // namespace assay::shaking
