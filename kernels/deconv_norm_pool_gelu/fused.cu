// The fused path: the pipeline of conv_transpose3d/gemm.cuh, for a pooling window as large as the stride, 2 along
// width.
//
// A window is then all the phases of one cell. A pass holds both phases along width of whole rows, and each channel's
// row lies in the registers of four neighbouring lanes, so its moments cost two shuffles each. The normalized values
// are summed over the passes in registers, and only the GELU of that sum is stored.
#include "assay/kernels/common/choose_path.hpp"
#include "assay/kernels/common/lanes.cuh"
#include "assay/kernels/conv_transpose3d/gemm.cuh"
#include "assay/kernels/deconv_norm_pool_gelu/paths.hpp"

namespace assay::kernels::deconv_norm_pool_gelu {
namespace {

using namespace conv_transpose3d;

constexpr int kPositions = 80;
constexpr int kWidthPhases = 2;

struct Finish {
  Norm norm;
  float epsilon;
};

#ifdef ASSAY_HOPPER

/// The gain and shift of each column, with zeros past the row's end.
struct Columns {
  float gain[kWidthPhases * kPositions];
  float shift[kWidthPhases * kPositions];
};
static_assert(sizeof(Columns) <= sizeof(GemmHeader::scratch));

__device__ Columns& shared_columns() { return *reinterpret_cast<Columns*>(gemm_header().scratch); }

/// GELU in its erf form, from Abramowitz and Stegun's formula 7.1.26, whose erf is within 1.5e-7. It takes a third of
/// the instructions of erff.
__device__ float quick_gelu(float x) {
  const float size = fabsf(x);
  const float t = quick_reciprocal(1 + 0.3275911F / std::numbers::sqrt2_v<float> * size);
  const float series =
      t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
  return fmaxf(x, 0) - size * series * quick_exp2(x * x * (-std::numbers::log2e_v<float> / 2) - 1);
}

/// A warpgroup's positions are whole rows of `Pitch` cells. Of every eight cells a thread holds two: four columns.
template <int Pitch, int Parts>
struct NormPoolGelu {
  static constexpr int kRows = kPositions / Pitch;
  static constexpr int kGroups = Pitch / 8;

  const GemmLayout& layout;
  const Operands& operands;
  const Finish& parameters;
  Tile tile;
  float biases[2];  ///< Like the offset, loaded at the start, so that nothing waits for them.
  float offset;
  float pooled[kPositions / 2] = {};

  __device__ NormPoolGelu(const GemmLayout& gemm_layout, const Operands& all_operands, const Finish& finish_parameters,
                          const Tile& own_tile)
      : layout(gemm_layout),
        operands(all_operands),
        parameters(finish_parameters),
        tile(own_tile),
        offset(*finish_parameters.norm.offset) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int channel = min(tile.first_channel + thread_channel() + 8 * i, layout.group_out - 1);
      biases[i] = operands.bias == nullptr ? 0 : operands.bias[tile.group * layout.group_out + channel];
    }
  }

  __device__ static float activate(float x) { return Parts == 1 ? quick_gelu(x) : gelu(x); }

  /// The register of a row's cell `cell` of group `group`, for the thread's channel `channel`.
  __device__ static constexpr int slot(int row, int channel, int group, int cell) {
    return 4 * (row * kGroups + group) + 2 * channel + cell;
  }

  __device__ static float4 four_columns(const float* values, int group) {
    return reinterpret_cast<const float4*>(values)[4 * group + thread_position() / 2];
  }

  __device__ void add(const Pass& /*pass*/, float (&sums)[kWidthPhases][kPositions / 2]) {
    if (layout.width.output == 16 * (kGroups - 1)) {
      add_normalized<true>(sums);
    } else {
      add_normalized<false>(sums);
    }
  }

  /// `Whole` rows fill all groups but the last, which is padding, so no column needs a test of its own.
  template <bool Whole>
  __device__ void add_normalized(float (&sums)[kWidthPhases][kPositions / 2]) {
    const int columns_left = layout.width.output - kWidthPhases * thread_position();
    const float share = 1 / static_cast<float>(layout.width.output);
    const bool last_group_empty = Whole || layout.width.output <= 16 * (kGroups - 1);
    float means[kRows][2] = {};
    float scales[kRows][2] = {};
    // Cells past the row's end hold what their taps found, perhaps not even finite, and must be left out.
    const auto for_each_value = [&](const auto& body) {
#pragma unroll
      for (int column = 0; column < 4 * kGroups; ++column) {
        if (column == 4 * (kGroups - 1) && last_group_empty) {
          break;
        }
        if (Whole || column / 4 * 16 + column % 4 < columns_left) {
#pragma unroll
          for (int line = 0; line < 2 * kRows; ++line) {
            body(line / 2, line % 2, sums[column % 2][slot(line / 2, line % 2, column / 4, column % 4 / 2)]);
          }
        }
      }
    };
    for_each_value([&](int row, int channel, float& value) { means[row][channel] += value; });
#pragma unroll
    for (int line = 0; line < 2 * kRows; ++line) {
      means[line / 2][line % 2] = sum_over_lanes<1, 4>(means[line / 2][line % 2]) * share;
    }
    for_each_value([&](int row, int channel, float& value) {
      value -= means[row][channel];
      scales[row][channel] += value * value;
    });
#pragma unroll
    for (int line = 0; line < 2 * kRows; ++line) {
      scales[line / 2][line % 2] =
          rsqrtf(sum_over_lanes<1, 4>(scales[line / 2][line % 2]) * share + parameters.epsilon);
    }

#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (group == kGroups - 1 && last_group_empty) {
        break;
      }
      const float4 gain = four_columns(shared_columns().gain, group);
#pragma unroll
      for (int line = 0; line < 2 * kRows; ++line) {
        const int at = slot(line / 2, line % 2, group, 0);
        const float scale = scales[line / 2][line % 2];
        pooled[at] += (sums[0][at] * gain.x + sums[1][at] * gain.y) * scale;
        pooled[at + 1] += (sums[0][at + 1] * gain.z + sums[1][at + 1] * gain.w) * scale;
      }
    }
  }

  __device__ void finish() const {
    const int depth = layout.depth.output / layout.depth.stride;
    const int height = layout.height.output / layout.height.stride;
    const int width = layout.width.output / kWidthPhases;
    const float share = 1 / static_cast<float>(layout.depth.stride * layout.height.stride * kWidthPhases);
    const bool pairs = width % 2 == 0 && reinterpret_cast<uintptr_t>(operands.output) % sizeof(float2) == 0;
    const int channel = tile.first_channel + thread_channel();
    const float rests[2] = {cancelled(biases[0], offset), cancelled(biases[1], offset)};
    const int64_t channel_size = int64_t{depth * height} * width;
    float* targets[kRows];  // Of the thread's first cell and channel; null if the row is padding.
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const Cell cell = Cell::at(layout, tile.first_position + row * Pitch);
      const int64_t volume = (int64_t{cell.sample} * layout.groups + tile.group) * layout.group_out + channel;
      const bool exists = cell.sample < layout.batch && cell.plane < depth && cell.row < height;
      targets[row] = exists ? operands.output + volume * channel_size +
                                  int64_t{cell.plane * height + cell.row} * width + thread_position()
                            : nullptr;
    }

#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (8 * group >= width) {
        break;
      }
      const int left = width - 8 * group - thread_position();
      const float4 shift = four_columns(shared_columns().shift, group);
      float2 values[2 * kRows];
#pragma unroll
      for (int line = 0; line < 2 * kRows; ++line) {
        const int at = slot(line / 2, line % 2, group, 0);
        values[line] = {activate(pooled[at] * share + ((shift.x + shift.y) * 0.5F + rests[line % 2])),
                        activate(pooled[at + 1] * share + ((shift.z + shift.w) * 0.5F + rests[line % 2]))};
      }
#pragma unroll
      for (int line = 0; line < 2 * kRows; ++line) {
        if (left > 0 && targets[line / 2] != nullptr && channel + line % 2 * 8 < layout.group_out) {
          store_pair(targets[line / 2] + line % 2 * 8 * channel_size + 8 * group, values[line], pairs, left > 1, 1);
        }
      }
    }
  }
};

#endif

template <int Pitch, int Parts>
__global__ void __launch_bounds__(kGemmThreads, 1)
    fused_kernel(const __grid_constant__ GemmLayout layout, const __grid_constant__ Operands operands,
                 const __grid_constant__ Finish finish) {
#ifdef ASSAY_HOPPER
  if (const auto column = static_cast<int>(threadIdx.x); column < kWidthPhases * kPositions) {
    shared_columns().gain[column] = column < layout.width.output ? finish.norm.gain[column] : 0;
    shared_columns().shift[column] = column < layout.width.output ? finish.norm.shift[column] : 0;
  }
  run_gemm<kPositions, kWidthPhases, Parts>(
      layout, operands, [&](const Tile& tile) { return NormPoolGelu<Pitch, Parts>(layout, operands, finish, tile); });
#else
  __trap();  // A Hopper was given code for another card: build with the architecture 90a.
#endif
}

template <int Parts>
auto* kernel_for(int pitch) {
  if (pitch == 16) {
    return fused_kernel<16, Parts>;
  }
  return pitch == 40 ? fused_kernel<40, Parts> : fused_kernel<80, Parts>;
}

std::optional<GemmLayout> layout_of(const Problem& problem, const Target& target) {
  const auto& convolution = problem.convolution;
  if (problem.pool != std::array{convolution.depth.stride, convolution.height.stride, convolution.width.stride} ||
      problem.pool[2] != kWidthPhases) {
    return std::nullopt;
  }
  for (const int pitch : {16, 40, 80}) {
    if (auto layout = plan_gemm(convolution, {kPositions, kWidthPhases, pitch}, target)) {
      // Started early with cold caches, this kernel often stalls in its first tile for longer than it gains.
      layout->starts_early = false;
      return layout;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<int64_t> fused_workspace_bytes(const Problem& problem, const Target& target) {
  const std::optional<GemmLayout> layout = layout_of(problem, target);
  return layout ? std::optional(layout->packed_bytes()) : std::nullopt;
}

void run_fused(const Plan& plan, const Operands& operands, const Norm& norm, cudaStream_t stream) {
  const GemmLayout layout = as_planned("deconv_norm_pool_gelu", layout_of(plan.problem, plan.target));
  const int pitch = layout.row_pitch.value();
  launch_gemm(layout.parts == 1 ? kernel_for<1>(pitch) : kernel_for<2>(pitch), layout, plan.target, operands, stream,
              Finish{norm, plan.problem.epsilon});
}

}  // namespace assay::kernels::deconv_norm_pool_gelu
