// The planes path: the ring and the producers of gemm.cuh, for layers whose few output channels would leave most rows
// of a wgmma empty. Here positions are the rows, and the columns are the channels of all three depth taps.
//
// A tile is a run of positions in one input plane of all samples, and a block takes it through the planes in order. So
// each input is staged once, not three times. A consumer warpgroup holds two wgmmas' positions of three output planes.
// When an input plane is done, the first of them is complete and is stored, and the others move up.
#include "assay/kernels/common/choose_path.hpp"
#include "assay/kernels/conv_transpose3d/gemm.cuh"
#include "assay/kernels/conv_transpose3d/paths.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

constexpr int kProductRows = 64;
constexpr int kProducts = 2;
constexpr int kPositions = kProducts * kProductRows;
constexpr int kMostChannels = 48;

/// Along depth, output plane `z + tap - padding` takes input plane z.
struct Depth {
  int padding;
  int outputs;
};

#ifdef ASSAY_HOPPER

template <int Channels>
class PlaneConsumer : GemmSchedule {
 public:
  __device__ PlaneConsumer(const GemmLayout& layout, const Operands& operands, const Depth& depth)
      : GemmSchedule(layout, kPositions, 1, /*marches=*/true), operands_(operands), depth_(depth) {}

  __device__ void run(int consumer) {
    Ring ring;
    for_each_tile([&](const Tile& tile) {
      multiply(consumer, tile, ring);
      const int plane = layout_.sample_positions.divide(tile.first_position).quotient;
      if (const int output = plane - depth_.padding; !tile.is_lead_in && output >= 0 && output < depth_.outputs) {
        store(tile.first_position + consumer * kPositions, tile.group, plane, output);
      }
      // Without the addition, ptxas moves the sums before the stores, and spills those that are to be stored.
#pragma unroll
      for (int i = 0; i < kProducts * kSums; ++i) {
        sums_[i / kSums][i % kSums] =
            i % kSums + kPlaneSums < kSums ? sums_[i / kSums][i % kSums + kPlaneSums] + 0.0F : 0;
      }
    });
  }

 private:
  static constexpr int kPlaneSums = Channels / 2;
  static constexpr int kSums = kStackedTaps * kPlaneSums;

  __device__ void pin_sums() {
#pragma unroll
    for (auto& sums : sums_) {
      pin_accumulators(sums);
    }
  }

  /// A stage is released when the next one's first products are under way.
  __device__ void multiply(int consumer, const Tile& tile, Ring& ring) {
    int previous = -1;
    pin_sums();
    for_each_stage(tile, Pass{}, [&](const Stage& stage) {
      const float4* start = ring.stage(layout_);
      const auto weights = MatrixDescriptor::at(start + layout_.stage_input_vectors, kStackedTaps * Channels);
      const auto inputs =
          MatrixDescriptor::at(start + consumer * kPositions + (stage.rows - 1) * row_shift(), layout_.stage_positions);
      const auto multiply_tap = [&](int index) {
        const Product product = layout_.products[index];
#pragma unroll
        for (int i = 0; i < kProducts; ++i) {
          multiply_tf32(sums_[i], inputs + (product.inputs + i * kProductRows), weights + product.weights, true);
        }
      };
      const int count = (stage.rows * layout_.width.kernel) << layout_.stage_chunk_shift;
      wait_for_phase(&gemm_header().filled[ring.slot], ring.parity);
      begin_products();
      multiply_tap(0);
      commit_products();
      wait_for_products<1>();
      release(previous);
      previous = ring.slot;
      ring.advance(layout_);
      int index = 1;
#pragma unroll 1
      for (; index + 4 <= count; index += 4) {
        begin_products();
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          multiply_tap(index + i);
        }
        commit_products();
      }
#pragma unroll 1
      for (; index < count; ++index) {
        begin_products();
        multiply_tap(index);
        commit_products();
      }
    });
    wait_for_products<0>();
    pin_sums();
    release(previous);
  }

  /// The layout's samples are input planes, and its planes are samples. Eight lanes fill a 32-byte sector.
  __device__ void store(int first_position, int group, int input_plane, int output_plane) const {
    const int width = layout_.width.output;
    const int64_t plane_size = layout_.height.output * width;
    const int64_t volume = depth_.outputs * plane_size;
    const int first_channel = group * layout_.group_out + thread_position();
    const int channels = layout_.group_out - thread_position();
    float* targets[2 * kProducts];
#pragma unroll
    for (int i = 0; i < 2 * kProducts; ++i) {
      const Cell cell = Cell::at(layout_, first_position + i / 2 * kProductRows + i % 2 * 8 + thread_channel());
      const int64_t overall = int64_t{cell.plane} * (layout_.groups * layout_.group_out) + first_channel;
      const bool exists = cell.sample == input_plane && cell.row < layout_.height.output && cell.column < width;
      targets[i] =
          exists ? operands_.output + overall * volume + output_plane * plane_size + (cell.row * width + cell.column)
                 : nullptr;
    }
#pragma unroll
    for (int j = 0; j < Channels / 4; ++j) {
      if (const int channel = j / 2 * 8 + j % 2; channel < channels) {
        const float bias = operands_.bias == nullptr ? 0 : operands_.bias[first_channel + channel];
#pragma unroll
        for (int i = 0; i < 2 * kProducts; ++i) {
          if (targets[i] != nullptr) {
            __stcs(targets[i] + channel * volume, sums_[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2] + bias);
          }
        }
      }
    }
  }

  const Operands& operands_;
  const Depth& depth_;
  float sums_[kProducts][kSums] = {};
};

#endif

template <int Channels>
__global__ void __launch_bounds__(kGemmThreads, 1)
    planes_kernel(const __grid_constant__ GemmLayout layout, const __grid_constant__ Operands operands,
                  const __grid_constant__ Depth depth) {
#ifdef ASSAY_HOPPER
  constexpr int kProducerRegisters = 80;
  split_roles<kProducerRegisters>(
      [&](int consumer) { PlaneConsumer<Channels>(layout, operands, depth).run(consumer); },
      [&](int producer) { GemmProducer<kPositions, 1, 1, Channels>(layout, operands).run(producer); });
#else
  __trap();  // A Hopper was given code for another card: build with the architecture 90a.
#endif
}

/// That of a convolution with one depth tap, and with batch and depth exchanged.
std::optional<GemmLayout> layout_of(const Problem& problem, const Target& target) {
  const int64_t channels = problem.out_channels / problem.groups;
  if (problem.accuracy != Accuracy::kTf32 || channels > kMostChannels || problem.depth.kernel != kStackedTaps ||
      problem.depth.dilation != 1 ||
      std::max({problem.depth.stride, problem.height.stride, problem.width.stride}) != 1 || problem.batch == 0) {
    return std::nullopt;
  }
  Problem flat = problem;
  auto strides = input_strides(problem);
  std::swap(strides[0], strides[2]);
  flat.input_strides = strides;
  flat.batch = problem.depth.size;
  flat.depth = {.size = problem.batch};
  const int padded = channels > 32 ? kMostChannels : std::max(round_up(static_cast<int>(channels), 8), 16);
  std::optional<GemmLayout> layout =
      plan_gemm(flat, {.group_positions = kPositions, .stacked_channels = padded}, target);
  // Else most of a tile is empty, where the wgmma path fills it with the next plane.
  return layout && layout->sample_positions.value() >= kPositions ? layout : std::nullopt;
}

}  // namespace

std::optional<int64_t> planes_workspace_bytes(const Problem& problem, const Target& target) {
  const std::optional<GemmLayout> layout = layout_of(problem, target);
  return layout ? std::optional(layout->packed_bytes()) : std::nullopt;
}

void run_planes(const Plan& plan, const Operands& operands, cudaStream_t stream) {
  const GemmLayout layout = as_planned("conv_transpose3d", layout_of(plan.problem, plan.target));
  const std::array kernels{planes_kernel<16>, planes_kernel<24>, planes_kernel<32>, planes_kernel<kMostChannels>};
  launch_gemm(kernels[std::min(layout.tile_channels / 8 - 2, 3)], layout, plan.target, operands, stream,
              Depth{static_cast<int>(plan.problem.depth.padding), static_cast<int>(plan.output_shape[2])});
}

}  // namespace assay::kernels::conv_transpose3d
