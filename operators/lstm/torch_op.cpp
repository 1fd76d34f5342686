#include "assay/operators/common/torch_op.hpp"

#include "assay/operators/lstm/binding.hpp"

namespace assay::operators::lstm {
namespace {

Tensors results_of(const Arguments& arguments, const Options& options) {
  const Plan plan = make_plan(arguments, options);
  Tensors outputs;
  for (const Shape& shape : output_shapes(plan.problem)) {
    outputs.push_back(at::empty(shape, arguments.input.options()));
  }
  run(arguments, options, outputs, workspace_beside(arguments.input, plan.workspace_bytes));
  return outputs;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> sequence(const at::Tensor& input, const OptionalTensor& h0,
                                                        const OptionalTensor& c0, at::TensorList weights, bool bias,
                                                        int64_t layers, bool bidirectional, PrecisionName precision) {
  const Tensors results = results_of({input, h0.value_or(at::Tensor()), c0.value_or(at::Tensor()), weights.vec()},
                                     {layers, bidirectional, bias, accuracy_for(precision, at::Float32Op::RNN)});
  return {results[0], results[1], results[2]};
}

at::Tensor head(const at::Tensor& input, const OptionalTensor& h0, const OptionalTensor& c0, at::TensorList weights,
                const at::Tensor& head_weight, const OptionalTensor& head_bias, bool bias, int64_t layers,
                bool bidirectional, PrecisionName precision) {
  const at::Tensor none;
  return results_of({input, h0.value_or(none), c0.value_or(none), weights.vec(), head_weight, head_bias.value_or(none)},
                    {layers, bidirectional, bias, accuracy_for(precision, at::Float32Op::RNN)})[0];
}

TORCH_LIBRARY_FRAGMENT(assay, library) {  // NOLINT: LibTorch's registration macro
  const std::string tensors = "(Tensor input, Tensor? h0, Tensor? c0, Tensor[] weights, ";
  const std::string options = "bool bias=True, int num_layers=1, bool bidirectional=False, str? precision=None)";
  define_op<&sequence>(library, "lstm", tensors + options + " -> (Tensor, Tensor, Tensor)");
  define_op<&head>(library, "lstm_head", tensors + "Tensor head_weight, Tensor? head_bias, " + options + " -> Tensor");
}

}  // namespace
}  // namespace assay::operators::lstm
