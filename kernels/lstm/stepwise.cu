// The stepwise path's recurrence: one launch a step, for layers whose weights fit no cluster, and cards without any.
// Programmatic dependent launch overlaps each launch with the step before it.
//
// A warp owns one hidden unit of eight samples, and its lanes split K. Each lane holds 32 accumulators in registers:
// four gates by eight samples. A reduce-scatter by shuffle then leaves each lane one gate of one sample. There is no
// shared memory: the weights come from L2, and h from the output of the step before. All arithmetic is float32.
#include <cuda/cmath>

#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/sm80/load_store.cuh"
#include "assay/kernels/common/sm80/warp.cuh"
#include "assay/kernels/lstm/recurrence.cuh"

namespace assay::kernels::lstm {
namespace {

constexpr int kWarpSamples = kWarpSize / kGates;
constexpr int kBlockUnits = 8;

/// Lane l gets the warp's total of `acc[l]`.
template <int Count>
__device__ float warp_reduce_scatter(const float (&acc)[Count]) {
  if constexpr (Count == 1) {
    return acc[0];
  } else {
    constexpr int kHalf = Count / 2;
    const bool upper = (threadIdx.x & kHalf) != 0;
    float kept[kHalf];
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      kept[i] = (upper ? acc[i + kHalf] : acc[i]) + __shfl_xor_sync(~0U, upper ? acc[i] : acc[i + kHalf], kHalf);
    }
    return warp_reduce_scatter(kept);
  }
}

/// The recurrent share of this lane's gate and sample, from the unit's first row of weights and the samples' h.
template <bool Aligned>
__device__ float recurrent_dot(const float* weights, const MatrixView& h) {
  const int hidden = h.columns;
  float acc[kWarpSize] = {};
#pragma unroll 1
  for (int k = static_cast<int>(threadIdx.x) % kWarpSize * 4; k < hidden; k += 4 * kWarpSize) {
    const int remaining = Aligned ? 4 : hidden - k;
    float4 rows[kGates];
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      rows[gate] = load128(weights + int64_t{gate} * hidden * hidden + k, remaining, Aligned);
    }
#pragma unroll
    for (int i = 0; i < kWarpSamples; ++i) {
      const float4 state = load128(h.start + min(i, h.rows - 1) * h.pitch + k, remaining, Aligned);
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate) {
        acc[i * kGates + gate] = fma_dot4(acc[i * kGates + gate], rows[gate], state);
      }
    }
  }
  return warp_reduce_scatter(acc);
}

/// For one unit of the eight samples from `first` on.
__device__ void take_step(const Layer& layer, const Sweep& sweep, int step, int unit, int64_t first) {
  const int hidden = layer.hidden;
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const int gate = lane % kGates;
  const int64_t sample = min(first + lane / kGates, int64_t{layer.batch - 1});
  const int64_t place = sample * layer.sample_pitch + step * sweep.step_pitch;
  const int64_t state = sample * hidden + unit;
  const int64_t row = int64_t{gate} * hidden + unit;
  const float from_input = sweep.gates[kGates * place + row];
  const float bias = sweep.recurrent.bias == nullptr ? 0 : sweep.recurrent.bias[row];
  const float* last_c = step == 0 ? sweep.c0 : sweep.c_n;
  float c = last_c == nullptr ? 0 : last_c[state];
  const float* last_h = step == 0 ? sweep.h0 : sweep.output + (step - 1) * sweep.step_pitch;
  const int64_t pitch = step == 0 ? hidden : layer.sample_pitch;
  const MatrixView h{last_h + first * pitch, pitch, static_cast<int>(layer.batch - first), hidden};
  const float* weights = sweep.recurrent.weight + int64_t{unit} * hidden;
  float sum = 0;
  if (last_h != nullptr) {
    sum = is_vector_aligned(weights, hidden) && is_vector_aligned(h.start) ? recurrent_dot<true>(weights, h)
                                                                           : recurrent_dot<false>(weights, h);
  }
  const auto gate_at = [own = activate(gate == 2, sum + (from_input + bias))](int which) {
    return __shfl_sync(~0U, own, which, kGates);
  };
  c = gate_at(1) * c + gate_at(0) * gate_at(2);
  const float new_h = gate_at(3) * activate(true, c);
  if (gate == 0 && first + lane / kGates < layer.batch) {
    sweep.output[place + unit] = new_h;
    sweep.c_n[state] = c;
    if (sweep.h_n != nullptr && step == sweep.steps - 1) {
      sweep.h_n[state] = new_h;
    }
  }
}

__global__ void __launch_bounds__(kBlockUnits* kWarpSize, 2)
    step_kernel(const __grid_constant__ Layer layer, int step) {
  const Sweep& sweep = layer.sweeps[blockIdx.y];
  const int unit_blocks = ceil_div(layer.hidden, kBlockUnits);
  const int unit = static_cast<int>(blockIdx.x % unit_blocks * kBlockUnits + threadIdx.x / kWarpSize);
  const int first = static_cast<int>(blockIdx.x / unit_blocks) * kWarpSamples;
  pdl_wait();
  pdl_launch_dependents();
  if (unit < layer.hidden && step < sweep.steps) {
    take_step(layer, sweep, step, unit, first);
  }
}

}  // namespace

void run_stepwise(const Layer& layer, const Target& target, cudaStream_t stream) {
  const LaunchConfig config{
      .grid =
          dim3(cuda::ceil_div(layer.hidden, kBlockUnits) * cuda::ceil_div(layer.batch, kWarpSamples), layer.directions),
      .threads = kBlockUnits * kWarpSize,
      .pdl = true,
  };
  for (int step = 0; step < layer.sweeps[0].steps; ++step) {
    launch_kernel(step_kernel, config, target, stream, layer, step);
  }
}

}  // namespace assay::kernels::lstm
