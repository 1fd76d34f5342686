// The device primitives of release 0.1.0, under its names. It is frozen: see ../README.md.
#include <assay/kernels/common/arithmetic.hpp>
#include <assay/kernels/common/copies.cuh>
#include <assay/kernels/common/for_each.cuh>
#include <assay/kernels/common/halves.cuh>
#include <assay/kernels/common/hopper.cuh>
#include <assay/kernels/common/lanes.cuh>
#include <assay/kernels/common/launch.cuh>
#include <assay/kernels/common/mma.cuh>
#include <assay/kernels/common/ptx.cuh>
#include <assay/kernels/common/warp_tile.cuh>
#include <assay/kernels/common/wgmma.cuh>

#include "primitives.hpp"

namespace {

namespace k = assay::kernels;

static_assert(k::kWarpThreads == 32 && k::kWarpgroupThreads == 128 && k::kForEachThreads % 32 == 0);
static_assert(k::kMmaRows == 16 && k::kMmaColumns == 8 && k::kSliceTerms == 16);

__global__ void use_copies_and_lanes(const float* x, float* y) {
  __shared__ __align__(16) float tile[16 * 16];
  k::await_earlier_kernel();
  k::prefetch_to_l2(x);
  k::start_copy<4>(tile, x);
  k::start_copy<1>(tile + 4, x, false);
  k::start_tile_copy<16, 16, 16, 32, 4>(tile, k::MatrixPart{.start = x, .pitch = 16, .rows = 16, .columns = 16});
  k::commit_copies();
  k::wait_for_copies<0>();
  const float4 four = k::load_four(x, 4, k::is_vector_aligned(x, 16));
  float sum = k::add_products(k::load_or_zero(1, x, k::opaque(2)), four, four) + k::load_two_or_zeros(1, x, 2).y;
  sum = k::max_keeping_nan(k::sum_over_lanes<1, 32>(sum), k::max_over_lanes<1, 4>(sum));
  sum = k::quick_reciprocal(k::quick_exp2(k::round_to_tf32(sum)));
  const auto time = static_cast<float>(k::global_nanoseconds() + k::shared_address(tile));
  k::store_four(y, {sum, time, tile[0], 0}, 3, false);
  k::admit_next_kernel();
}

__global__ void use_warp_products(const float* x, float* y) {
  const float4 four = k::load_four(x + 16 * k::lane_group() + 4 * k::lane_member(), 4, true);
  k::LeftFragment<2> left[2];
  k::RightFragment<2> right[2];
  k::split_left<2>(four, four, left);
  k::split_right<2>(four, right);
  float sums[4] = {};
  k::multiply_add(sums, left[0], right[0]);
  k::mma_tf32(sums, left[1].parts[0], k::Fragment<1, 2>::of({four.x, four.y}).parts[0]);
  const k::HalfScale scale = k::HalfScale::for_largest(four.x);
  const k::FourHalves halves = k::FourHalves::of(four, scale.up);
  k::mma_halves(sums, halves.high, halves.low, halves.high);
  const k::TwoRows rows = k::trade_rows({sums[0], sums[1], sums[2], sums[3]}, four);
  y[0] = (rows.even.x + rows.odd.y) * scale.down;

  k::WarpTile<16, 16, 16, 1> tile;
  tile.add_slice(x, x);
  tile.store(y, 16, nullptr, 16, 16, true);
}

__global__ void __launch_bounds__(k::kWarpgroupThreads, 1) use_hopper(const float* x, float* y) {
#ifdef ASSAY_HOPPER
  __shared__ __align__(128) float tile[64 * 8];
  __shared__ uint64_t barrier;
  k::shrink_registers<64>();
  k::grow_registers<128>();
  k::start_bulk_copy(tile, x, sizeof(tile), &barrier);
  k::arrive_expecting(&barrier, 16);
  k::send_to_block(0, tile, uint4{}, &barrier);
  k::wait_for_phase(&barrier, 0);
  float sums[24] = {};
  const k::MatrixDescriptor operand = k::MatrixDescriptor::at(tile, 64);
  k::pin_accumulators(sums);
  k::begin_products();
  k::multiply_tf32(sums, operand, operand + 8, false);
  k::commit_products();
  k::wait_for_products<0>();
  k::pin_accumulators(sums);
  k::sync_cluster();
  y[0] = sums[0];
#endif
}

}  // namespace

void launch_primitives(const float* x, float* y) {
  const k::Grid grid{.blocks = dim3(1), .threads = 128, .shared_bytes = 0, .cluster_blocks = 1, .overlaps = true};
  for (auto* kernel : {use_copies_and_lanes, use_warp_products, use_hopper}) {
    k::launch(kernel, grid, k::Target::current_gpu(), nullptr, x, y);
  }
}

std::array<float, 2> apply_linear_on_host() {
  const std::array<float, 4> weight{1, 2, 3, 4};
  const std::array<float, 2> bias{0.5F, -0.5F};
  const std::array<float, 2> x{10, 100};
  std::array<float, 2> y{};
  const k::ApplyLinear body{.linear = {.weight = weight.data(), .bias = bias.data()},
                            .inputs = x.data(),
                            .input_pitch = 2,
                            .length = 2,
                            .outputs = y.data(),
                            .row_outputs = 2};
  k::for_each_index(false, nullptr, 2, body);
  return y;
}
