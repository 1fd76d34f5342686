// The planes path: the pipeline and the producers of implicit_gemm.cuh, for layers whose few output channels would
// leave most of a wgmma's M empty. Here M is positions, and N is the channels of all three depth taps.
//
// A block owns a run of 256 positions in one input plane of all samples, and takes it through the planes in order. So
// each input passes through shared memory once, not three times. A consumer warpgroup owns two M tiles, and holds their
// accumulators for three output planes in registers. When an input plane is done, the first output plane is complete
// and is stored, and the other two move up.
//
// 3xTF32 needs the accumulators twice, so there a warpgroup owns one M tile, and a block 128 positions.
#include "assay/kernels/common/choose_path.hpp"
#include "assay/kernels/common/dtype.cuh"
#include "assay/kernels/conv_transpose3d/implicit_gemm.cuh"
#include "assay/kernels/conv_transpose3d/paths.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

constexpr int kWgmmaM = 64;
constexpr int kMaxChannels = 48;

__host__ __device__ constexpr int group_positions(int parts) { return 2 * kWgmmaM / parts; }

/// Along depth, output plane `z + tap - padding` takes input plane z.
struct Depth {
  int padding;
  int outputs;
};

#ifdef ASSAY_HOPPER

template <int Channels, int Parts, DType Type>
class PlaneConsumer : GemmSchedule {
 public:
  __device__ PlaneConsumer(const GemmLayout& layout, const Operands& operands, const Depth& depth)
      : GemmSchedule(layout, kPositions, 1, /*marches=*/true), operands_(operands), depth_(depth) {}

  __device__ void run(int consumer) {
    PipelineState read_state;
    for_each_tile([&](const Tile& tile) {
      if constexpr (Parts == 1) {
        mainloop(consumer, tile, read_state);
      } else {
        mainloop_3xtf32(consumer, tile, read_state);
      }
      const int plane = layout_.sample_positions.divide(tile.first_position).quotient;
      if (const int output = plane - depth_.padding; !tile.is_lead_in && output >= 0 && output < depth_.outputs) {
        store(tile.first_position + consumer * kPositions, tile.group, plane, output);
      }
      // Without the addition, ptxas moves the accumulators before the stores, and spills those that are to be stored.
#pragma unroll
      for (int i = 0; i < kMTiles * kAccumulators; ++i) {
        acc_[i / kAccumulators][i % kAccumulators] =
            i % kAccumulators + kPlaneAccumulators < kAccumulators
                ? acc_[i / kAccumulators][i % kAccumulators + kPlaneAccumulators] + 0.0F
                : 0;
      }
    });
  }

 private:
  using T = ElementOf<Type>;

  static constexpr int kPositions = group_positions(Parts);
  static constexpr int kMTiles = kPositions / kWgmmaM;
  static constexpr int kPlaneAccumulators = Channels / 2;
  static constexpr int kAccumulators = kStackedTaps * kPlaneAccumulators;

  __device__ void fence_accumulators() {
#pragma unroll
    for (auto& acc : acc_) {
      warpgroup_fence_operand(acc);
    }
  }

  struct StageOperands {
    MatrixDescriptor weights;
    MatrixDescriptor inputs;
    int count;  ///< Of its taps and chunks.
  };

  __device__ StageOperands operands_of(int consumer, const Stage& stage, const PipelineState& read_state) const {
    const float4* start = stage_buffer(layout_, read_state);
    return {
        MatrixDescriptor::at(start + layout_.stage_input_vectors, kStackedTaps * Channels),
        MatrixDescriptor::at(start + consumer * kPositions + (stage.rows - 1) * row_shift(), layout_.stage_positions),
        (stage.rows * layout_.width.kernel) << layout_.stage_chunk_shift};
  }

  __device__ void mainloop_3xtf32(int consumer, const Tile& tile, PipelineState& read_state) {
    for_each_stage(tile, Pass{}, [&](const Stage& stage) {
      const StageOperands at = operands_of(consumer, stage, read_state);
      mbarrier_wait(&shared_storage().full_barrier[read_state.index], read_state.phase);
      add_3xtf32(acc_[0], 2 * layout_.stage_positions, 2 * kStackedTaps * Channels, [&](const auto& body) {
#pragma unroll 3
        for (int i = 0; i < at.count; ++i) {
          const Product product = layout_.products[i];
          body(at.inputs + product.inputs, at.weights + product.weights);
        }
      });
      release(read_state.index);
      read_state.advance(layout_.stages);
    });
  }

  /// A stage is released when the next one's first wgmmas are in flight.
  __device__ void mainloop(int consumer, const Tile& tile, PipelineState& read_state) {
    int previous = -1;
    fence_accumulators();
    for_each_stage(tile, Pass{}, [&](const Stage& stage) {
      const StageOperands at = operands_of(consumer, stage, read_state);
      const auto mma_tap = [&](int index) {
        const Product product = layout_.products[index];
#pragma unroll
        for (int i = 0; i < kMTiles; ++i) {
          wgmma<Type>(acc_[i], at.inputs + (product.inputs + i * kWgmmaM), at.weights + product.weights, true);
        }
      };
      mbarrier_wait(&shared_storage().full_barrier[read_state.index], read_state.phase);
      warpgroup_arrive();
      mma_tap(0);
      warpgroup_commit_batch();
      warpgroup_wait<1>();
      release(previous);
      previous = read_state.index;
      read_state.advance(layout_.stages);
      int index = 1;
#pragma unroll 1
      for (; index + 4 <= at.count; index += 4) {
        warpgroup_arrive();
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          mma_tap(index + i);
        }
        warpgroup_commit_batch();
      }
#pragma unroll 1
      for (; index < at.count; ++index) {
        warpgroup_arrive();
        mma_tap(index);
        warpgroup_commit_batch();
      }
    });
    warpgroup_wait<0>();
    fence_accumulators();
    release(previous);
  }

  /// The layout's samples are input planes, and its planes are samples. Eight lanes store neighbours.
  __device__ void store(int first_position, int group, int input_plane, int output_plane) const {
    const int width = layout_.width.output;
    const int64_t plane_size = layout_.height.output * width;
    const int64_t volume = depth_.outputs * plane_size;
    const int first_channel = group * layout_.group_out + thread_position();
    const int channels = layout_.group_out - thread_position();
    T* targets[2 * kMTiles];
#pragma unroll
    for (int i = 0; i < 2 * kMTiles; ++i) {
      const Cell cell = Cell::at(layout_, first_position + i / 2 * kWgmmaM + i % 2 * 8 + thread_channel());
      const int64_t overall = int64_t{cell.plane} * (layout_.groups * layout_.group_out) + first_channel;
      const bool exists = cell.sample == input_plane && cell.row < layout_.height.output && cell.column < width;
      targets[i] = exists ? reinterpret_cast<T*>(operands_.output) + overall * volume + output_plane * plane_size +
                                (cell.row * width + cell.column)
                          : nullptr;
    }
#pragma unroll
    for (int j = 0; j < Channels / 4; ++j) {
      if (const int channel = j / 2 * 8 + j % 2; channel < channels) {
        const float bias = operands_.bias == nullptr ? 0 : load_as_float(operands_.bias, first_channel + channel, Type);
#pragma unroll
        for (int i = 0; i < 2 * kMTiles; ++i) {
          if (targets[i] != nullptr) {
            __stcs(targets[i] + channel * volume, static_cast<T>(acc_[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2] + bias));
          }
        }
      }
    }
  }

  const Operands& operands_;
  const Depth& depth_;
  float acc_[kMTiles][kAccumulators] = {};
};

#endif

template <int Channels, int Parts, DType Type>
__global__ void __launch_bounds__(kGemmThreads, 1)
    planes_kernel(const __grid_constant__ GemmLayout layout, const __grid_constant__ Operands operands,
                  const __grid_constant__ Depth depth) {
#ifdef ASSAY_HOPPER
  constexpr int kProducerRegisters = Parts == 1 ? 80 : 64;
  split_roles<kProducerRegisters>(
      [&](int consumer) { PlaneConsumer<Channels, Parts, Type>(layout, operands, depth).run(consumer); },
      [&](int producer) {
        GemmProducer<group_positions(Parts), 1, Parts, Channels, Type>(layout, operands).run(producer);
      });
#else
  __trap();  // A Hopper was given code for another card: build with the architecture 90a.
#endif
}

template <int Parts, DType Type>
auto* kernel_for(int channels) {
  const std::array kernels{planes_kernel<16, Parts, Type>, planes_kernel<24, Parts, Type>,
                           planes_kernel<32, Parts, Type>, planes_kernel<kMaxChannels, Parts, Type>};
  return kernels[std::min(channels / 8 - 2, 3)];
}

/// The layout of a convolution with one depth tap, and with batch and depth exchanged.
std::optional<GemmLayout> layout_of(const Problem& problem, const Target& target) {
  const int64_t channels = problem.out_channels / problem.groups;
  if (channels > kMaxChannels || problem.depth.kernel != kStackedTaps || problem.depth.dilation != 1 ||
      std::max({problem.depth.stride, problem.height.stride, problem.width.stride}) != 1 || problem.batch == 0) {
    return std::nullopt;
  }
  Problem flat = problem;
  auto strides = input_strides(problem);
  std::swap(strides[0], strides[2]);
  flat.input_strides = strides;
  flat.batch = problem.depth.size;
  flat.depth = {.size = problem.batch};
  const int padded = channels > 32 ? kMaxChannels : std::max(round_up(static_cast<int>(channels), 8), 16);
  std::optional<GemmLayout> layout = plan_gemm(
      flat, {.group_positions = group_positions(is_3xtf32(problem) ? 2 : 1), .stacked_channels = padded}, target);
  // Else most of a tile is empty, where the wgmma path fills it with the next plane.
  return layout && layout->sample_positions.value() >= group_positions(1) ? layout : std::nullopt;
}

}  // namespace

std::optional<int64_t> planes_workspace_bytes(const Problem& problem, const Target& target) {
  const std::optional<GemmLayout> layout = layout_of(problem, target);
  return layout ? std::optional(layout->packed_bytes()) : std::nullopt;
}

void run_planes(const Problem& problem, bool is_adjoint, const Operands& operands, const Target& target,
                cudaStream_t stream) {
  using enum DType;
  GemmLayout layout = as_planned("conv_transpose3d", layout_of(problem, target));
  layout.is_adjoint = is_adjoint;
  const std::array kernels{layout.parts == 1 ? kernel_for<1, kFloat32> : kernel_for<2, kFloat32>,
                           kernel_for<1, kFloat16>, kernel_for<1, kBFloat16>};
  launch_gemm(kernels[static_cast<size_t>(problem.dtype)](layout.tile_channels), layout, target, operands, stream,
              Depth{static_cast<int>(problem.depth.padding), static_cast<int>(unchecked_output_size(problem.depth))});
}

void run_planes(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  run_planes(plan.problem, false, operands, plan.target, stream);
}

}  // namespace assay::kernels::conv_transpose3d
