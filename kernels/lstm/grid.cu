// The grid path's plan, the packing of its weights, and its launches.
#include <algorithm>

#include "assay/kernels/common/choose_path.hpp"
#include "assay/kernels/common/launch_kernel.cuh"
#include "assay/kernels/common/workspace.hpp"
#include "assay/kernels/lstm/grid_warps.cuh"

namespace assay::kernels::lstm::recurrent {
namespace {

constexpr int kPackThreads = 256;

bool is_3xtf32(const Problem& problem) {
  return problem.dtype == DType::kFloat32 && problem.accuracy == Accuracy::kFp32;
}

/// That of the tensor cores' operands. Forward, h is bounded, so scaled fp16 is as good as TF32.
DType operand_type(const Plan& plan) {
  return plan.is_backward || is_3xtf32(plan.problem) ? plan.problem.dtype : DType::kFloat16;
}

/// Forward, a warp packs one column, and finds its scale. Backward, a thread packs one vector, and a warp reads along
/// the rows of the weights.
template <typename T>
__global__ void __launch_bounds__(kPackThreads) pack_kernel(const __grid_constant__ GridParams params) {
  constexpr int kElements = sizeof(uint4) / sizeof(T);
  const Problem& problem = params.work.problem;
  const auto hidden = static_cast<int>(problem.hidden);
  const int all_columns = params.unit_blocks * params.columns();
  const auto index = static_cast<int>(blockIdx.x * kPackThreads + threadIdx.x);
  const int column = params.is_backward ? index % all_columns : index / kWarpSize;
  const int first = params.is_backward ? index / all_columns : index % kWarpSize;
  const int end = params.is_backward ? min(first + 1, 4 * params.chunks) : 4 * params.chunks;
  const auto weight = [&](int k) {
    const int gate_of_unit = params.is_backward ? k : column;
    const int unit = params.is_backward ? column : k;
    const int64_t row = gate_of_unit % kGates * hidden + gate_of_unit / kGates;
    return gate_of_unit / kGates < hidden && unit < hidden
               ? load_as_float(params.work.operands.weights[blockIdx.y], row * hidden + unit, problem.dtype)
               : 0;
  };
  float scale = 1;
  if (!params.is_backward && sizeof(T) == 2) {
    float amax = 0;
#pragma unroll 8
    for (int k = first; k < hidden; k += kWarpSize) {
      amax = fmaxf(amax, fabsf(weight(k)));
    }
    const Fp16Scale scaling = Fp16Scale::from_amax(warp_reduce_max<1, kWarpSize>(amax));
    scale = scaling.scale;
    params.descales[blockIdx.y * all_columns + column] = scaling.descale / kHalfScale;
  }
  const int own = column % params.columns();
  uint4* block = params.weights + (int64_t{blockIdx.y} * all_columns + (column - own)) * params.chunks * 4;
  for (int vector = first; vector < end; vector += kWarpSize) {
    alignas(uint4) T values[kElements];
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      values[i] = static_cast<T>(weight(vector * kElements + i) * scale);
    }
    block[(vector / 4 * params.columns() + own) * 4 + vector % 4] = reinterpret_cast<const uint4&>(values);
  }
}

struct Layout {
  GridParams params;
  int directions;  ///< Of one launch.
  double microseconds;
};

Layout layout_for(const Plan& plan, int units, int directions, bool splits_k) {
  const Problem& problem = plan.problem;
  GridParams params{.work = {problem},
                    .is_backward = plan.is_backward,
                    .units = units,
                    .unit_blocks = ceil_div(static_cast<int>(problem.hidden), units),
                    .tiles = ceil_div(static_cast<int>(problem.batch), kMmaM),
                    .splits_k = splits_k};
  params.groups = std::min(params.tiles, plan.target.multiprocessors / (params.unit_blocks * directions));
  params.chunks = ceil_div(params.length() * bytes_of(operand_type(plan)), 64);
  params.resident_chunks =
      std::min(params.chunks, (plan.target.shared_bytes_per_block - params.sum_bytes()) / params.chunk_bytes());
  // In cycles, for a tile.
  const double message = params.chunks * 64.0 * static_cast<double>(std::min<int64_t>(problem.batch, kMmaM));
  const double weights =
      params.chunk_bytes() * (params.resident_chunks / 100.0 + (params.chunks - params.resident_chunks) / 25.0);
  const double tile = 1200 + message / 35 + weights * (is_3xtf32(problem) ? 3 : 1) + params.sum_bytes() / 64.0;
  const int turns = ceil_div(params.tiles, std::max(params.groups, 1));
  const int warp_tiles = turns * units / kOwnUnits;
  const double by_warps = ceil_div(warp_tiles, 2 * kGridWarps) * (2200.0 + 380.0 * params.chunks) + 310.0 * warp_tiles;
  return {params, directions,
          (splits_k ? 700 + turns * tile : by_warps) * static_cast<double>(problem.directions) / directions / 1700};
}

bool can_run(const Plan& plan, const GridParams& params) {
  return params.groups > 0 && params.sum_bytes() <= plan.target.shared_bytes_per_block &&
         (params.splits_k ||
          (!plan.is_backward && !is_3xtf32(plan.problem) && params.resident_chunks == params.chunks));
}

std::optional<Layout> layout_of(const Plan& plan) {
  constexpr int64_t kMaxCount = int64_t{1} << 20;
  const Problem& problem = plan.problem;
  std::optional<Layout> best;
  if (!plan.target.is_ampere_or_newer() || problem.batch == 0 || std::max(problem.batch, problem.hidden) > kMaxCount) {
    return best;
  }
  for (const int units : {8, 16, 32}) {
    if (units == 32 && is_3xtf32(problem) && !plan.is_backward) {
      continue;  // It would not fit the registers.
    }
    for (auto directions = static_cast<int>(problem.directions); directions > 0; --directions) {
      for (const bool splits_k : {true, false}) {
        const Layout layout = layout_for(plan, units, directions, splits_k);
        if (can_run(plan, layout.params) && (!best || layout.microseconds < best->microseconds)) {
          best = layout;
        }
      }
    }
  }
  return best;
}

int64_t all_message_vectors(const GridParams& params) {
  return params.work.problem.directions * params.work.problem.steps * params.tiles * params.message_vectors();
}

void place(GridParams& params, Workspace& workspace) {
  const Problem& problem = params.work.problem;
  const int64_t columns = problem.directions * params.unit_blocks * params.columns();
  params.weights = workspace.take<uint4>(columns * params.chunks * 4);
  params.descales = workspace.take<float>(columns);
  params.messages = workspace.take<uint4>(all_message_vectors(params));
  params.work.carried = workspace.take<float>(problem.states());
  params.work.last_h = workspace.take<float>(problem.states());
}

template <typename Stored, typename T, int Parts, bool IsBackward>
auto* kernel_of(int units) {
  if (units == 8) {
    return grid_kernel<Stored, T, Parts, IsBackward, 8>;
  }
  constexpr int kMost = Parts == 2 && !IsBackward ? 16 : 32;
  return units == 16 ? grid_kernel<Stored, T, Parts, IsBackward, 16> : grid_kernel<Stored, T, Parts, IsBackward, kMost>;
}

template <typename T>
auto* kernel_in(bool is_backward, int units) {
  return is_backward ? kernel_of<T, T, 1, true>(units) : kernel_of<T, __half, 1, false>(units);
}

template <int Width>
auto* warps_kernel_in(DType dtype) {
  const std::array kernels{grid_warps_kernel<float, Width>, grid_warps_kernel<__half, Width>,
                           grid_warps_kernel<__nv_bfloat16, Width>};
  return kernels[static_cast<size_t>(dtype)];
}

/// Whether each pair of units lies aligned in the tensors by row.
bool has_aligned_pairs(const Work& work) {
  const Operands& operands = work.operands;
  const std::array<const void*, 4> tensors{operands.gates, operands.output, operands.cells, operands.previous};
  return work.problem.hidden % 2 == 0 && std::ranges::all_of(tensors, [](const void* start) {
           return reinterpret_cast<uintptr_t>(start) % sizeof(float2) == 0;
         });
}

auto* kernel_for(const Plan& plan, const GridParams& params) {
  const int units = params.units;
  if (!params.splits_k) {
    return (has_aligned_pairs(params.work) ? warps_kernel_in<2> : warps_kernel_in<1>)(plan.problem.dtype);
  }
  if (is_3xtf32(plan.problem)) {
    return plan.is_backward ? kernel_of<float, float, 2, true>(units) : kernel_of<float, float, 2, false>(units);
  }
  const std::array kernels{kernel_in<float>, kernel_in<__half>, kernel_in<__nv_bfloat16>};
  return kernels[static_cast<size_t>(plan.problem.dtype)](plan.is_backward, units);
}

}  // namespace

std::optional<double> grid_microseconds(const Plan& plan) {
  const std::optional<Layout> layout = layout_of(plan);
  return layout ? std::optional(layout->microseconds) : std::nullopt;
}

int64_t grid_workspace_bytes(const Plan& plan) {
  Workspace workspace;
  Layout layout = as_planned("lstm", layout_of(plan));
  place(layout.params, workspace);
  return workspace.bytes();
}

void run_grid(const Plan& plan, const Operands& operands, const Gradients& gradients, cudaStream_t stream) {
  auto [params, directions, microseconds] = as_planned("lstm", layout_of(plan));
  params.work = {plan.problem, operands, gradients};
  Workspace workspace(operands.workspace);
  place(params, workspace);
  check_cuda(cudaMemsetAsync(params.messages, 0xFF, all_message_vectors(params) * sizeof(uint4), stream),
             "clearing the messages");

  const int threads = params.unit_blocks * params.columns() * (plan.is_backward ? 4 * params.chunks : kWarpSize);
  const std::array packers{pack_kernel<float>, pack_kernel<__half>, pack_kernel<__nv_bfloat16>};
  launch_kernel(packers[static_cast<size_t>(operand_type(plan))],
                {.grid = dim3(ceil_div(threads, kPackThreads), plan.problem.directions), .threads = kPackThreads},
                plan.target, stream, params);
  const LaunchConfig config{.grid = dim3(params.unit_blocks * params.groups, directions),
                            .threads = params.threads(),
                            .shared_bytes = params.sum_bytes() + params.resident_chunks * params.chunk_bytes(),
                            .cooperative = true};
  for (; params.first_direction < plan.problem.directions; params.first_direction += directions) {
    launch_kernel(kernel_for(plan, params), config, plan.target, stream, params);
  }
}

}  // namespace assay::kernels::lstm::recurrent
