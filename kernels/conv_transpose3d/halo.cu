// The launches of the halo paths, and their workspace.
#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/sum_parts.hpp"
#include "assay/kernels/common/workspace.hpp"
#include "assay/kernels/conv_transpose3d/halo_layout.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

int64_t bias_parts_of(const HaloLayout& layout) { return int64_t{layout.splits.value()} * layout.taps(); }

struct Pieces {
  uint4* slabs;
  char* copy;
  float* parts;
  float* bias_parts;

  Pieces(const HaloLayout& layout, Workspace& workspace)
      : slabs(workspace.take<uint4>(layout.set_slabs() * layout.groups * layout.column_tiles.value() *
                                    layout.slab_size())),
        copy(workspace.take(layout.repacked ? layout.source_bytes() : 0)),
        parts(workspace.take<float>(layout.splits.value() > 1 ? layout.splits.value() * layout.result_elements : 0)),
        bias_parts(
            workspace.take<float>(sums_bias(layout) ? bias_parts_of(layout) * layout.boxes.source.channels : 0)) {}
};

HaloKernel kernel_for(const HaloLayout& layout) {
  if (layout.uses_wgmma) {
    return halo_wgmma_kernel(layout);
  }
  return layout.dtype == DType::kFloat32 ? halo_mma_float32_kernel(layout) : halo_mma_16bit_kernel(layout);
}

}  // namespace

int64_t workspace_bytes_of(const HaloLayout& layout) {
  Workspace workspace;
  const Pieces pieces(layout, workspace);
  return workspace.bytes();
}

void run_halo(HaloLayout layout, const HaloBuffers& buffers, const Target& target, cudaStream_t stream) {
  Workspace workspace(buffers.workspace);
  const Pieces pieces(layout, workspace);
  const bool is_split = layout.splits.value() > 1;
  layout.reads_input = layout.reads_input && reinterpret_cast<uintptr_t>(buffers.factor) % kVectorBytes == 0;
  const HaloBuffers own{.source = layout.repacked ? pieces.copy : buffers.source,
                        .factor = layout.reads_input ? buffers.factor : pieces.slabs,
                        .bias = buffers.bias,
                        .result = is_split ? pieces.parts : buffers.result,
                        .bias_gradient = buffers.bias_gradient == nullptr ? nullptr : pieces.bias_parts};
  layout.boxes.access = access_for(layout.boxes, layout.dtype, own.source);
  Staging& staging = layout.staging;
  while (reinterpret_cast<uintptr_t>(own.result) %
                 static_cast<unsigned>(staging.vector * bytes_of(layout.stored_dtype)) !=
             0 &&
         staging.vector > 1) {
    staging.vector /= 2;
    staging.vectors = Divisor(2 * staging.vectors.value());
  }

  if (layout.repacked) {
    copy_channels_last(*layout.repacked, layout.groups, layout.dtype, buffers.source, pieces.copy, target, stream);
  }
  if (!layout.reads_input) {
    (layout.result == Result::kWeightGradient ? pack_halo_input : pack_halo_weights)(layout, buffers.factor,
                                                                                     pieces.slabs, target, stream);
  }
  const LaunchConfig config{.grid = dim3(layout.blocks()),
                            .threads = layout.threads(),
                            .shared_bytes = layout.shared_bytes,
                            .pdl = !layout.reads_input || layout.repacked.has_value()};
  launch_kernel(kernel_for(layout), config, target, stream, layout, own);
  if (is_split) {
    sum_parts({pieces.parts, layout.splits.value(), layout.result_elements}, buffers.result, layout.result_dtype,
              target, stream);
  }
  if (buffers.bias_gradient != nullptr) {
    sum_parts({pieces.bias_parts, bias_parts_of(layout), layout.boxes.source.channels}, buffers.bias_gradient,
              layout.result_dtype, target, stream);
  }
}

}  // namespace assay::kernels::conv_transpose3d
