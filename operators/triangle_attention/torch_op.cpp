#include "assay/operators/common/torch_op.hpp"

#include "assay/operators/triangle_attention/binding.hpp"

namespace assay::operators::triangle_attention {
namespace {

at::Tensor attend(const at::Tensor& pairs, const OptionalTensor& mask, const at::Tensor& gain, const at::Tensor& shift,
                  const at::Tensor& query, const at::Tensor& key, const at::Tensor& value, const at::Tensor& bias,
                  const at::Tensor& gate, const at::Tensor& gate_bias, const at::Tensor& out,
                  const at::Tensor& out_bias, std::string_view masking, bool ending, double epsilon,
                  PrecisionName precision) {
  const Arguments arguments{
      pairs, mask.value_or(at::Tensor()), gain, shift, query, key, value, bias, gate, gate_bias, out, out_bias};
  const Options options{parse_masking(masking), ending, static_cast<float>(epsilon),
                        accuracy_for(precision, at::Float32Op::MATMUL)};
  const Plan plan = make_plan(arguments, options);
  at::Tensor output = at::empty(pairs.sizes(), pairs.options());
  run(arguments, options, output, workspace_beside(pairs, plan.workspace_bytes));
  return output;
}

TORCH_LIBRARY_FRAGMENT(assay, library) {  // NOLINT: LibTorch's registration macro
  define_op<&attend>(library, "triangle_attention",
                     "(Tensor pairs, Tensor? mask, Tensor gain, Tensor shift, Tensor query, Tensor key, Tensor value, "
                     "Tensor bias, Tensor gate, Tensor gate_bias, Tensor out, Tensor out_bias, "
                     "str masking='query_key', bool ending=False, float eps=1e-05, str? precision=None) -> Tensor");
}

}  // namespace
}  // namespace assay::operators::triangle_attention
