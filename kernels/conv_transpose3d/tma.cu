// The launches of the tma path, and its workspace.
#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/sum_parts.hpp"
#include "assay/kernels/common/workspace.hpp"
#include "assay/kernels/conv_transpose3d/tma_gemm.cuh"

namespace assay::kernels::conv_transpose3d {
namespace {

struct Pieces {
  char* source;
  char* input;
  uint4* packed;
  float* parts;

  Pieces(const TmaLayout& layout, Workspace& workspace)
      : source(workspace.take(copy_bytes_of(layout.source, layout.dtype))),
        input(workspace.take(copy_bytes_of(layout.other, layout.dtype))),
        packed(workspace.take<uint4>(packed_bytes_of(layout) / kVectorBytes)),
        parts(workspace.take<float>(layout.has_parts() ? layout.splits.value() * layout.part_elements() : 0)) {}
};

template <typename Gemm>
__global__ void __launch_bounds__(Gemm::kThreads, 1) tma_kernel(const __grid_constant__ TmaParams params) {
#ifdef ASSAY_HOPPER
  Gemm(params).run();
#else
  __trap();  // No plan picks this path without sm_90a.
#endif
}

template <DType Type, bool IsWeight, int Index = 0>
void launch_gemm(const TmaParams& params, bool pdl, const Target& target, cudaStream_t stream) {
  if constexpr (Index + 1 < (IsWeight ? 2 : kTmaTiles.size())) {
    if (params.layout.tile > Index) {
      return launch_gemm<Type, IsWeight, Index + 1>(params, pdl, target, stream);
    }
  }
  using Gemm = TmaGemm<Type, kTmaTiles[Index], IsWeight>;
  const LaunchConfig config{.grid = dim3(std::min<int64_t>(params.layout.items(), target.multiprocessors)),
                            .threads = Gemm::kThreads,
                            .shared_bytes = sizeof(typename Gemm::Storage),
                            .pdl = pdl};
  launch_kernel(tma_kernel<Gemm>, config, target, stream, params);
}

CUtensorMap input_map_of(const TmaLayout& layout, const void* start) {
  const Volume& input = layout.other.read;
  Im2col tensor{start, layout.dtype, input.batch, input.sample_stride, input.channels, {}, kPanelSize};
  for (size_t i = 0; i < tensor.axes.size(); ++i) {
    tensor.axes[i] = {input.sizes[i], input.strides[i], input.sizes[i]};
  }
  return tensor_map_of(tensor);
}

}  // namespace

int64_t workspace_bytes_of(const TmaLayout& layout) {
  Workspace workspace;
  const Pieces pieces(layout, workspace);
  return workspace.bytes();
}

void run_tma(const TmaLayout& layout, const HaloBuffers& buffers, bool has_copy, const Target& target,
             cudaStream_t stream) {
  using enum DType;
  Workspace workspace(buffers.workspace);
  const Pieces pieces(layout, workspace);
  const bool copies = layout.source.is_copied && !has_copy;
  if (copies) {
    copy_channels_last(layout.source.given, 1, layout.dtype, buffers.source, pieces.source, target, stream);
  }
  if (layout.other.is_copied) {
    copy_channels_last(layout.other.given, 1, layout.dtype, buffers.factor, pieces.input, target, stream);
  }
  if (!layout.is_weight()) {
    pack_tma_weights(layout, buffers.factor, pieces.packed, copies, target, stream);
  }
  // After the first launches, which hide the time that a map takes the host.
  TmaParams params{.source = tensor_map_of(im2col_of(layout, layout.source.is_copied ? pieces.source : buffers.source,
                                                     layout.is_weight() ? kPanelSize : kTmaTiles[layout.tile].rows)),
                   .layout = layout,
                   .packed = pieces.packed,
                   .bias = buffers.bias,
                   .result = layout.has_parts() ? pieces.parts : buffers.result};
  if (layout.is_weight()) {
    params.input = input_map_of(layout, layout.other.is_copied ? pieces.input : buffers.factor);
    (layout.dtype == kFloat16 ? launch_gemm<kFloat16, true>
                              : launch_gemm<kBFloat16, true>)(params, copies || layout.other.is_copied, target, stream);
    gather_weight_gradient(layout, pieces.parts, buffers.result, target, stream);
    return;
  }
  const std::array launchers{launch_gemm<kFloat32, false>, launch_gemm<kFloat16, false>, launch_gemm<kBFloat16, false>};
  launchers[static_cast<size_t>(layout.dtype)](params, true, target, stream);
  if (layout.has_parts()) {
    sum_parts({pieces.parts, layout.splits.value(), layout.result_elements}, buffers.result, layout.result_dtype,
              target, stream);
  }
}

}  // namespace assay::kernels::conv_transpose3d
