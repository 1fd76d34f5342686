#include "assay/python/bridge/callback.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace assay::bridge {
namespace {

torch::jit::Stack call_op(const char* name, torch::jit::Stack stack) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(stack);
  return stack;
}

TORCH_LIBRARY_FRAGMENT(assay_harness, library) {  // NOLINT: LibTorch's registration macro
  library.def("call(int handle, Tensor[] arguments) -> Tensor[]");
  library.def("ask(int handle, str question) -> (str, Tensor?[])");
  library.def("prepare(int handle, str params, Tensor[] inputs) -> int");
  library.def("release(int handle) -> ()");
}

}  // namespace

Reference python_function(int64_t handle) {
  return [handle](const Tensors& arguments) {
    return call_op("assay_harness::call", {handle, arguments})[0].toTensorVector();
  };
}

Answer ask_python(int64_t handle, const std::string& question) {
  const torch::jit::Stack answer = call_op("assay_harness::ask", {handle, question});
  return {answer[0].toStringRef(), answer[1].toOptionalTensorList()};
}

std::function<Tensors()> prepare_in_python(int64_t handle, const std::string& params, const Tensors& inputs) {
  const int64_t work = call_op("assay_harness::prepare", {handle, params, inputs})[0].toInt();
  const std::shared_ptr<void> loan(nullptr, [work](void*) { call_op("assay_harness::release", {work}); });
  return [work, loan] { return python_function(work)({}); };
}

}  // namespace assay::bridge
