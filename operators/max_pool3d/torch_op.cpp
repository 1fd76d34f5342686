#include "assay/operators/common/torch_op.hpp"

#include "assay/operators/max_pool3d/binding.hpp"

namespace assay::operators::max_pool3d {
namespace {

template <bool WithIndices>
auto pool(const at::Tensor& input, at::IntArrayRef kernel, at::IntArrayRef stride, at::IntArrayRef padding,
          at::IntArrayRef dilation, bool ceil_mode) {
  const Options options{triple("kernel_size", kernel),
                        triple("stride", stride),
                        triple("padding", padding),
                        triple("dilation", dilation),
                        ceil_mode,
                        WithIndices};
  at::Tensor output = at::empty(output_shape(input.sizes(), options), input.options());
  const at::Tensor indices = WithIndices ? at::empty(output.sizes(), input.options().dtype(at::kLong)) : at::Tensor();
  run(input, options, output, indices);
  if constexpr (WithIndices) {
    return std::tuple(output, indices);
  } else {
    return output;
  }
}

TORCH_LIBRARY_FRAGMENT(assay, library) {  // NOLINT: LibTorch's registration macro
  const std::string arguments =
      "(Tensor input, int[3] kernel_size, int[3] stride, int[3] padding=0, int[3] dilation=1, bool ceil_mode=False)";
  define_op<&pool<false>>(library, "max_pool3d", arguments + " -> Tensor");
  define_op<&pool<true>>(library, "max_pool3d_with_indices", arguments + " -> (Tensor, Tensor)");
}

}  // namespace
}  // namespace assay::operators::max_pool3d
