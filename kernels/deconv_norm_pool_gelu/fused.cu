// The fused path: conv_transpose3d's implicit GEMM, with the norm, the pooling and the GELU in its epilogue. The
// normalized values are summed over the passes in registers, and only what comes of that sum is stored.
// fused_tile.cuh says who owns what.
#include "assay/kernels/common/choose_path.hpp"
#include "assay/kernels/deconv_norm_pool_gelu/fused_tile.cuh"

namespace assay::kernels::deconv_norm_pool_gelu {
namespace {

using namespace fused;

#ifdef ASSAY_HOPPER

template <int Pitch, int Parts, DType Type>
class NormPoolGelu : NormTile<Pitch> {
  using Base = NormTile<Pitch>;
  using Base::for_each_row;
  using typename Base::Accumulators;
  using T = ElementOf<Type>;

 public:
  __device__ NormPoolGelu(const GemmLayout& layout, const Operands& operands, const NormParams& params,
                          const Tile& tile)
      : Base(layout, params, tile),
        operands_(operands),
        norm_(params.norm),
        offset_(load_as_float(norm_.offset, 0, Type)) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int channel = min(tile.first_channel + thread_channel() + 8 * i, layout.group_out - 1);
      biases_[i] =
          operands.bias == nullptr ? 0 : load_as_float(operands.bias, tile.group * layout.group_out + channel, Type);
    }
  }

  __device__ void add(const Pass& /*pass*/, Accumulators& acc) {
    this->has_whole_rows() ? add_normalized<true>(acc) : add_normalized<false>(acc);
  }

  __device__ void finish() const {
    store(reinterpret_cast<T*>(operands_.output), [](float mean) { return activate(mean); });
    if (norm_.means != nullptr) {
      store(reinterpret_cast<T*>(norm_.means), [](float mean) { return mean; });
    }
  }

 private:
  __device__ static float activate(float x) {
    if constexpr (Parts == 1) {
      const NormalTail tail = NormalTail::at(x);
      return fmaxf(x, 0) - fabsf(x) * tail.series * tail.half_bell;
    } else {
      return gelu(x);
    }
  }

  template <bool Whole>
  __device__ void add_normalized(Accumulators& acc) {
    typename Base::ByRow rstds = {};
    this->template center<Whole>(acc, rstds);
    this->template for_each_group<Whole>([&](int group) {
      const float4 gain = Base::four_columns(shared_columns().gain, group);
      for_each_row([&](int row_channel) {
        const int at = Base::slot(row_channel, group);
        pooled_[at] += (acc[0][at] * gain.x + acc[1][at] * gain.y) * rstds[row_channel];
        pooled_[at + 1] += (acc[0][at + 1] * gain.z + acc[1][at + 1] * gain.w) * rstds[row_channel];
      });
    });
  }

  /// Stores `function` of each window's mean.
  template <typename Function>
  __device__ void store(T* tensor, const Function& function) const {
    const int width = this->pooled_width();
    const bool pairs = has_pairs(this->layout_, tensor);
    const int64_t volume = this->pooled_volume();
    const float share = this->share();
    const float rests[2] = {cancelled(biases_[0], offset_), cancelled(biases_[1], offset_)};
    T* targets[Base::kRows];
#pragma unroll
    for (int row = 0; row < Base::kRows; ++row) {
      targets[row] = this->first_cell(tensor, row);
    }
#pragma unroll
    for (int group = 0; group < Base::kGroups; ++group) {
      if (8 * group >= width) {
        break;
      }
      const int remaining = width - 8 * group - thread_position();
      const float4 shift = Base::four_columns(shared_columns().shift, group);
      float2 values[Base::kRowChannels];
      for_each_row([&](int row_channel) {
        const int at = Base::slot(row_channel, group);
        values[row_channel] = {
            function(pooled_[at] * share + ((shift.x + shift.y) * 0.5F + rests[row_channel % 2])),
            function(pooled_[at + 1] * share + ((shift.z + shift.w) * 0.5F + rests[row_channel % 2]))};
      });
      for_each_row([&](int row_channel) {
        if (remaining > 0 && targets[row_channel / 2] != nullptr && this->has_channel(row_channel)) {
          store_pair(targets[row_channel / 2] + row_channel % 2 * 8 * volume + 8 * group, values[row_channel], pairs,
                     remaining > 1, 1);
        }
      });
    }
  }

  const Operands& operands_;
  const Norm& norm_;
  float offset_;
  float biases_[2];  ///< Like the offset, loaded at the start, so that nothing waits for them.
  float pooled_[kPositions / 2] = {};
};

#endif

template <int Pitch, int Parts, DType Type>
__global__ void __launch_bounds__(kGemmThreads, 1)
    fused_kernel(const __grid_constant__ GemmLayout layout, const __grid_constant__ Operands operands,
                 const __grid_constant__ NormParams params) {
#ifdef ASSAY_HOPPER
  load_columns<Type>(layout, params.norm);
  run_gemm<kPositions, kWidthPhases, Parts, Type>(layout, operands, [&](const Tile& tile) {
    return NormPoolGelu<Pitch, Parts, Type>(layout, operands, params, tile);
  });
#else
  __trap();  // A Hopper was given code for another card: build with the architecture 90a.
#endif
}

template <int Parts, DType Type>
auto* kernel_for(int pitch) {
  if (pitch == 16) {
    return fused_kernel<16, Parts, Type>;
  }
  return pitch == 40 ? fused_kernel<40, Parts, Type> : fused_kernel<80, Parts, Type>;
}

}  // namespace

std::optional<int64_t> fused_workspace_bytes(const Problem& problem, const Target& target) {
  const std::optional<GemmLayout> layout = layout_of(problem, target);
  return layout ? std::optional(layout->packed_bytes()) : std::nullopt;
}

void run_fused(const Plan& plan, const Operands& operands, const Norm& norm, cudaStream_t stream) {
  const GemmLayout layout = as_planned("deconv_norm_pool_gelu", layout_of(plan.problem, plan.target));
  const int pitch = layout.row_pitch.value();
  using enum DType;
  const std::array kernels{layout.parts == 1 ? kernel_for<1, kFloat32> : kernel_for<2, kFloat32>,
                           kernel_for<1, kFloat16>, kernel_for<1, kBFloat16>};
  launch_gemm(kernels[static_cast<size_t>(layout.dtype)](pitch), layout, plan.target, operands, stream,
              NormParams::of(layout, norm, plan.problem.epsilon));
}

}  // namespace assay::kernels::deconv_norm_pool_gelu
