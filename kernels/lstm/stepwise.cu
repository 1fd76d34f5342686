// The stepwise path's recurrence: one launch a step, for layers whose weights fit no cluster, and cards without any.
//
// A warp owns one hidden unit of eight samples. Its lanes share the terms, read the weights from L2, and then trade
// sums until each has one gate of one sample. h comes from the output of the step before. All arithmetic is float32.
#include "assay/kernels/common/copies.cuh"
#include "assay/kernels/common/launch.cuh"
#include "assay/kernels/lstm/sweep.cuh"

namespace assay::kernels::lstm {
namespace {

constexpr int kWarpSamples = kWarpThreads / kGates;
constexpr int kBlockUnits = 8;

/// Lane l gets the warp's total of `sums[l]`.
template <int Count>
__device__ float own_total(const float (&sums)[Count]) {
  if constexpr (Count == 1) {
    return sums[0];
  } else {
    constexpr int kHalf = Count / 2;
    const bool upper = (threadIdx.x & kHalf) != 0;
    float kept[kHalf];
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      kept[i] = (upper ? sums[i + kHalf] : sums[i]) + __shfl_xor_sync(~0U, upper ? sums[i] : sums[i + kHalf], kHalf);
    }
    return own_total(kept);
  }
}

/// The recurrent share of this lane's gate and sample, from the unit's first row of weights and the samples' h.
template <bool Aligned>
__device__ float multiply(const float* weights, const MatrixPart& h) {
  const int hidden = h.columns;
  float sums[kWarpThreads] = {};
#pragma unroll 1
  for (int term = static_cast<int>(threadIdx.x) % kWarpThreads * 4; term < hidden; term += 4 * kWarpThreads) {
    const int left = Aligned ? 4 : hidden - term;
    float4 rows[kGates];
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      rows[gate] = load_four(weights + int64_t{gate} * hidden * hidden + term, left, Aligned);
    }
#pragma unroll
    for (int i = 0; i < kWarpSamples; ++i) {
      const float4 four = load_four(h.start + min(i, h.rows - 1) * h.pitch + term, left, Aligned);
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate) {
        sums[i * kGates + gate] = add_products(sums[i * kGates + gate], rows[gate], four);
      }
    }
  }
  return own_total(sums);
}

/// For one unit of the eight samples from `first` on.
__device__ void take_step(const Layer& layer, const Sweep& sweep, int step, int unit, int64_t first) {
  const int hidden = layer.hidden;
  const int lane = static_cast<int>(threadIdx.x) % kWarpThreads;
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
  const MatrixPart h{last_h + first * pitch, pitch, static_cast<int>(layer.batch - first), hidden};
  const float* weights = sweep.recurrent.weight + int64_t{unit} * hidden;
  float sum = 0;
  if (last_h != nullptr) {
    sum = is_vector_aligned(weights, hidden) && is_vector_aligned(h.start) ? multiply<true>(weights, h)
                                                                           : multiply<false>(weights, h);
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

__global__ void __launch_bounds__(kBlockUnits* kWarpThreads, 2)
    step_kernel(const __grid_constant__ Layer layer, int step) {
  const Sweep& sweep = layer.sweeps[blockIdx.y];
  const int unit_blocks = ceil_div(layer.hidden, kBlockUnits);
  const int unit = static_cast<int>(blockIdx.x % unit_blocks * kBlockUnits + threadIdx.x / kWarpThreads);
  const int first = static_cast<int>(blockIdx.x / unit_blocks) * kWarpSamples;
  await_earlier_kernel();
  admit_next_kernel();
  if (unit < layer.hidden && step < sweep.steps) {
    take_step(layer, sweep, step, unit, first);
  }
}

}  // namespace

void run_stepwise(const Layer& layer, const Target& target, cudaStream_t stream) {
  const Grid grid{
      .blocks = dim3(ceil_div(layer.hidden, kBlockUnits) * ceil_div(layer.batch, kWarpSamples), layer.directions),
      .threads = kBlockUnits * kWarpThreads,
      .overlaps = true,
  };
  for (int step = 0; step < layer.sweeps[0].steps; ++step) {
    launch(step_kernel, grid, target, stream, layer, step);
  }
}

}  // namespace assay::kernels::lstm
