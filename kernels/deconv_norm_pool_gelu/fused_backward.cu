// The gradient of the convolution's result, straight from the input, so that the result itself is never stored.
//
// A tile begins by turning the output's gradient and the windows' means into the gradient of each window's terms, which
// stays in registers. Each pass then normalizes its rows again, and stores their gradients. Each consumer warp adds its
// share of the gain's and the shift's gradients to a part of its own in global memory. fused_tile.cuh says who owns
// what.
#include "assay/kernels/common/optimization_barrier.cuh"
#include "assay/kernels/deconv_norm_pool_gelu/fused_tile.cuh"
#include "assay/kernels/deconv_norm_pool_gelu/row_place.cuh"

namespace assay::kernels::deconv_norm_pool_gelu {
namespace {

using namespace fused;

constexpr int kConsumerWarps = kConsumerGroups * kWarpgroupSize / kWarpSize;

struct BackwardParams : NormParams {
  Gradients gradients;
  float* parts;  ///< As Rows::parts.
};

#ifdef ASSAY_HOPPER

__device__ float gelu_slope_approx(float x) {
  const NormalTail tail = NormalTail::at(x);
  const float mass = tail.series * tail.half_bell;
  return (x < 0 ? mass : 1 - mass) +
         x * tail.half_bell * (std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>);
}

/// `operands.output` takes the gradient of the convolution's result.
template <int Pitch, DType Type>
class Differentiate : NormTile<Pitch> {
  using Base = NormTile<Pitch>;
  using Base::for_each_row;
  using Base::layout_;
  using typename Base::Accumulators;
  using typename Base::ByRow;
  using T = ElementOf<Type>;

 public:
  __device__ Differentiate(const GemmLayout& layout, const Operands& operands, const BackwardParams& params,
                           const Tile& tile)
      : Base(layout, params, tile), operands_(operands), params_(params) {
    differentiate_windows();
  }

  __device__ void add(const Pass& pass, Accumulators& acc) {
    this->has_whole_rows() ? differentiate<true>(pass, acc) : differentiate<false>(pass, acc);
  }

  __device__ void finish() const {
    this->template for_each_group<false>([&](int group) {
      const float* sums = gain_sums_ + 4 * group;
      add_to_part(0, group,
                  {over_channels(sums[0]), over_channels(sums[1]), over_channels(sums[2]), over_channels(sums[3])});
    });
  }

 private:
  [[nodiscard]] __device__ const T* upstream() const {
    return static_cast<const T*>(params_.gradients.convolution.output);
  }
  [[nodiscard]] __device__ const T* means() const { return reinterpret_cast<const T*>(params_.norm.means); }

  __device__ static float over_channels(float value) { return warp_reduce_sum<4, kWarpSize>(value); }

  /// `which` is 0 for the gain and 1 for the shift. Only this thread adds there, so the order is fixed. The addition is
  /// atomic so that the thread need not wait for the old value.
  __device__ void add_to_part(int which, int group, float4 sums) const {
    if (const auto lane = static_cast<int>(threadIdx.x) % kWarpSize; lane < 4) {
      const auto part = static_cast<int>(blockIdx.x * kConsumerWarps + threadIdx.x / kWarpSize);
      atomicAdd(reinterpret_cast<float4*>(params_.parts + (2 * part + which) * kWidthPhases * Pitch) + 4 * group + lane,
                sums);
    }
  }

  /// Two cells as they lie in memory. Converting them later keeps all loads in flight.
  using Pair = std::conditional_t<Type == DType::kFloat32, float2, uint32_t>;

  __device__ static float2 as_floats(Pair pair) {
    if constexpr (Type == DType::kFloat32) {
      return pair;
    } else {
      return unpack2(pair, Type);
    }
  }

  template <bool IsAligned>
  __device__ static Pair load_pair(const T* first, int count) {
    if constexpr (IsAligned && Type == DType::kFloat32) {
      return ldg64_or_zero(count > 0, first, 0);
    } else if constexpr (IsAligned) {
      return __float_as_uint(ldg32_or_zero(count > 0, reinterpret_cast<const float*>(first), 0));
    } else if constexpr (Type == DType::kFloat32) {
      return {count > 0 ? first[0] : 0, count > 1 ? first[1] : 0};
    } else {
      const auto* bits = reinterpret_cast<const uint16_t*>(first);
      return (count > 0 ? bits[0] : 0U) | (count > 1 ? bits[1] : 0U) << 16U;
    }
  }

  /// The thread's cells in a tensor of the output's shape, with zeros for those that have no output.
  template <bool IsAligned>
  __device__ void load_cells(const T* tensor, Pair (&pairs)[kPositions / 4]) const {
    const int cells = this->pooled_width() - thread_position();
    for_each_row([&](int row_channel) {
      const T* first = this->first_cell(tensor, row_channel / 2);
      const int count = first != nullptr && this->has_channel(row_channel) ? cells : 0;
      first = count > 0 ? first + row_channel % 2 * 8 * this->pooled_volume() : tensor;
#pragma unroll
      for (int cell = 0; cell < Pitch; cell += 8) {
        pairs[Base::slot(row_channel, cell / 8) / 2] = load_pair<IsAligned>(first + cell, count - cell);
      }
    });
  }

  __device__ void differentiate_windows() {
    Pair gradients[kPositions / 4];
    Pair window_means[kPositions / 4];
    if (has_pairs(layout_, upstream()) && has_pairs(layout_, means())) {
      load_cells<true>(upstream(), gradients);
      load_cells<true>(means(), window_means);
    } else {
      load_cells<false>(upstream(), gradients);
      load_cells<false>(means(), window_means);
    }
    const float share = this->share();
    this->template for_each_group<false>([&](int group) {
      const float4 gain = Base::four_columns(shared_columns().gain, group);
      float2 sums{};
      for_each_row([&](int row_channel) {
        const int at = Base::slot(row_channel, group);
        const float2 gradient = as_floats(gradients[at / 2]);
        const float2 mean = as_floats(window_means[at / 2]);
        terms_[at] = gradient.x * share * gelu_slope_approx(mean.x);
        terms_[at + 1] = gradient.y * share * gelu_slope_approx(mean.y);
        scaled_means_[row_channel] += terms_[at] * (gain.x + gain.y) + terms_[at + 1] * (gain.z + gain.w);
        sums = {sums.x + terms_[at], sums.y + terms_[at + 1]};
      });
      const auto passes = static_cast<float>(layout_.depth.stride * layout_.height.stride);
      sums = {over_channels(sums.x) * passes, over_channels(sums.y) * passes};
      add_to_part(1, group, {sums.x, sums.x, sums.y, sums.y});
    });
    this->average(scaled_means_);
  }

  /// Calls `body(row_channel, column, upstream, gain)` for the thread's columns in a group.
  template <bool Whole, typename Body>
  __device__ void for_each_column(int group, const Body& body) const {
    const float4 four = Base::four_columns(shared_columns().gain, group);
    const float gains[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (this->template has_column<Whole>(4 * group + i)) {
        for_each_row([&](int row_channel) {
          body(row_channel, 4 * group + i, terms_[Base::slot(row_channel, group) + i / 2], gains[i]);
        });
      }
    }
  }

  /// Where the thread's first column of a row's gradient goes, or null if the row is padding.
  [[nodiscard]] __device__ T* target_of(const Pass& pass, int row) const {
    const Cell cell = this->cell_of(optimization_barrier(row));
    const int d = cell.plane * layout_.depth.stride + pass.depth;
    const int h = cell.row * layout_.height.stride + pass.height;
    const int64_t first_row = (this->volume_of(cell) * layout_.depth.output + d) * layout_.height.output + h;
    return cell.sample < layout_.batch && d < layout_.depth.output && h < layout_.height.output
               ? reinterpret_cast<T*>(operands_.output) + first_row * layout_.width.output +
                     kWidthPhases * thread_position()
               : nullptr;
  }

  template <bool Whole>
  __device__ void differentiate(const Pass& pass, Accumulators& acc) {
    T* targets[Base::kRows];
#pragma unroll
    for (int row = 0; row < Base::kRows; ++row) {
      targets[row] = target_of(pass, row);
    }
    const auto exists = [&](int row_channel) {
      return targets[row_channel / 2] != nullptr && this->has_channel(row_channel);
    };
    ByRow rstds = {};
    ByRow slopes = {};
    this->template center<Whole>(acc, rstds);
    this->template for_each_group<Whole>([&](int group) {
      for_each_column<Whole>(group, [&](int row_channel, int column, float upstream, float gain) {
        float& value = Base::value_at(acc, row_channel, column);
        value *= rstds[row_channel];
        const float product = upstream * value;
        slopes[row_channel] += product * gain;
        if (exists(row_channel)) {
          gain_sums_[column] += product;
        }
      });
    });
    this->average(slopes);
    for_each_row([&](int row_channel) {
      if (exists(row_channel) && !isfinite(slopes[row_channel])) {
        pass_on_nan(row_channel);
      }
    });

    const int64_t eight_channels = int64_t{layout_.depth.output * layout_.height.output} * (8 * layout_.width.output);
    this->template for_each_group<Whole>([&](int group) {
      float results[Base::kRowChannels][4] = {};
      for_each_column<Whole>(group, [&](int row_channel, int column, float upstream, float gain) {
        results[row_channel][column % 4] =
            rstds[row_channel] * (upstream * gain - scaled_means_[row_channel] -
                                  Base::value_at(acc, row_channel, column) * slopes[row_channel]);
      });
      for_each_row([&](int row_channel) {
        if (exists(row_channel)) {
          store<Whole>(targets[row_channel / 2] + row_channel % 2 * eight_channels, group, results[row_channel]);
        }
      });
    });
  }

  template <bool Whole>
  __device__ void store(T* row, int group, const float (&values)[4]) const {
    if (Whole || layout_.width.output % 4 == 0) {
      if (this->template has_column<Whole>(4 * group)) {
        store4(row, 16 * group, Type, values);
      }
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (this->template has_column<Whole>(4 * group + i)) {
          row[16 * group + i] = static_cast<T>(values[i]);
        }
      }
    }
  }

  __device__ void pass_on_nan(int row_channel) const {
    const Tile& tile = this->tile_;
    set_cancelled(params_.gradients, Type,
                  tile.group * layout_.group_out + tile.first_channel + thread_channel() + row_channel % 2 * 8, NAN);
  }

  const Operands& operands_;
  const BackwardParams& params_;
  float terms_[kPositions / 2] = {};  ///< The gradient of each term of a window's sum.
  ByRow scaled_means_ = {};           ///< Of the normalized values' gradients.
  float gain_sums_[4 * Base::kGroups] = {};
};

#endif

template <DType Type>
__global__ void __launch_bounds__(kGemmThreads, 1)
    fused_backward_kernel(const __grid_constant__ GemmLayout layout, const __grid_constant__ Operands operands,
                          const __grid_constant__ BackwardParams params) {
#ifdef ASSAY_HOPPER
  constexpr int kBlockSums = kConsumerWarps * 2 * kWidthPhases * kBackwardPitch;
  for (auto i = static_cast<int>(threadIdx.x); i < kBlockSums; i += kGemmThreads) {
    params.parts[blockIdx.x * kBlockSums + i] = 0;
  }
  load_columns<Type>(layout, params.norm);
  run_gemm<kPositions, kWidthPhases, 1, Type>(layout, operands, [&](const Tile& tile) {
    return Differentiate<kBackwardPitch, Type>(layout, operands, params, tile);
  });
#else
  __trap();  // A Hopper was given code for another card: build with the architecture 90a.
#endif
}

}  // namespace

PartsShape fused_parts_of(const GemmLayout& layout, const Target& target) {
  return {int64_t{std::min(layout.tiles, target.multiprocessors)} * kConsumerWarps,
          int64_t{kWidthPhases} * layout.row_pitch.value()};
}

void differentiate_fused(const Rows& rows, const GemmLayout& layout, void* scratch, const Target& target,
                         cudaStream_t stream) {
  using enum DType;
  conv_transpose3d::Buffers buffers = rows.buffers.convolution;
  buffers.output = rows.convolved;
  buffers.workspace = scratch;
  const std::array kernels{fused_backward_kernel<kFloat32>, fused_backward_kernel<kFloat16>,
                           fused_backward_kernel<kBFloat16>};
  clear_cancelled(rows, target, stream);
  launch_gemm(kernels[static_cast<size_t>(layout.dtype)], layout, target, operands_of(buffers), stream,
              BackwardParams{NormParams::of(layout, norm_of(rows.buffers), rows.epsilon), rows.gradients, rows.parts});
}

}  // namespace assay::kernels::deconv_norm_pool_gelu
