// The geometry of the tma path: a plain GEMM for many channels, whose rows the TMA gathers from a channels-last tensor.
//
// Cells and phases are those of halo_layout.hpp. If all phases of an axis read the same inputs, as when the kernel
// equals the stride, they are *merged*: they share A, and lie side by side in N. The other phases are *passes*, each a
// GEMM of its own. K comes in *blocks* of 128 bytes.
//
//                        M             N                             K
//   output, a pass       cells         merged phases, out channels   taps, in channels
//   input's gradient     cells         in channels                   taps, out channels
//   weight's gradient    in channels   taps, out channels            cells
#pragma once

#include "assay/kernels/common/im2col_map.hpp"
#include "assay/kernels/conv_transpose3d/halo_layout.hpp"

namespace assay::kernels::conv_transpose3d {

inline constexpr int kBlockBytes = 128;
/// For the weight's gradient, one load brings a *panel* of so many cells by so many channels.
inline constexpr int kPanelSize = 64;

struct TmaTile {
  int rows;
  int columns;
  /// Neighbours along width, that a block takes one after the other. It then stores them together, without gaps.
  int passes = 1;
};

/// The weight's gradient has the first two.
inline constexpr std::array<TmaTile, 8> kTmaTiles{
    {{128, 256}, {128, 128}, {256, 128}, {256, 64}, {128, 64}, {128, 128, 2}, {256, 64, 2}, {128, 64, 2}}};

/// A tensor that the TMA reads.
struct TmaOperand {
  Volume given;
  /// The same, or else a channels-last copy that is made first.
  Volume read;
  bool is_copied = false;
};

struct TmaLayout {
  Result result = Result::kOutput;
  DType dtype = DType::kFloat32;
  DType result_dtype = DType::kFloat32;
  std::array<GemmAxis, 3> axes;
  std::array<int, 3> steps{};
  TmaOperand source;
  /// The result, which is never copied, or for the weight's gradient the input.
  TmaOperand other;
  int64_t result_elements = 0;

  Extent cells;
  Extent passes;
  Extent merged;
  /// The taps of all passes before each.
  std::array<int, kMaxAllPhases + 1> first_taps{};
  Divisor blocks{1};    ///< Of the source's channels.
  Divisor channels{1};  ///< Of the result.
  /// Neighbouring columns that a lane stores at once. Beyond 2, the weights' columns are permuted to suit.
  int run = 1;

  int tile = 0;  ///< In kTmaTiles.
  int pass_tiles = 1;
  int row_tiles = 1;
  Divisor column_tiles{1};
  /// K is split among blocks, which leave float32 parts.
  Divisor splits{1};

  [[nodiscard]] constexpr bool is_weight() const { return result == Result::kWeightGradient; }
  [[nodiscard]] constexpr bool has_parts() const { return is_weight() || splits.value() > 1; }
  [[nodiscard]] constexpr int taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  [[nodiscard]] constexpr int rows() const { return is_weight() ? other.given.channels : cells.count(); }
  [[nodiscard]] constexpr int columns() const {
    return is_weight() ? taps() * blocks.value() * kPanelSize : merged.count() * channels.value();
  }
  /// Whether channels count fastest in N. Else merged phases do.
  [[nodiscard]] constexpr bool has_channels_last() const { return other.given.channel_stride == 1; }
  [[nodiscard]] constexpr int64_t part_elements() const {
    return is_weight() ? int64_t{rows()} * columns() : result_elements;
  }
  [[nodiscard]] constexpr int blocks_of(int pass) const {
    return is_weight() ? ceil_div(cells.count(), kPanelSize)
                       : (first_taps[pass + 1] - first_taps[pass]) * blocks.value();
  }
  /// Packed weights lie by column tile, pass, tap and block. This is where a pass starts, in blocks.
  [[nodiscard]] constexpr int64_t first_block_of(int column_tile, int pass) const {
    return (int64_t{column_tile} * first_taps[passes.count()] + first_taps[pass]) * blocks.value();
  }
  [[nodiscard]] constexpr int64_t items() const {
    return int64_t{row_tiles} * pass_tiles * column_tiles.value() * splits.value();
  }
};

/// Calls `visit` with each layout that is worth a look. There is none if the job does not fit this path.
void for_each_tma_layout(const Job& job, const Target& target, const std::function<void(const TmaLayout&)>& visit);

/// An estimate for an H100, which can be compared with that of a halo layout.
double microseconds_of(const TmaLayout& layout, const Target& target);

std::optional<TmaLayout> plan_tma(const Job& job, const Target& target);

int64_t copy_bytes_of(const TmaOperand& operand, DType dtype);
int64_t packed_bytes_of(const TmaLayout& layout);
int64_t workspace_bytes_of(const TmaLayout& layout);

/// For the source, with rows of so many cells.
Im2col im2col_of(const TmaLayout& layout, const void* start, int rows);

/// Whether the buffers have the alignment that the layout counts on.
bool can_run_tma(const TmaLayout& layout, const HaloBuffers& buffers);

/// With `has_copy`, the workspace still holds the source's copy from the last call.
void run_tma(const TmaLayout& layout, const HaloBuffers& buffers, bool has_copy, const Target& target,
             cudaStream_t stream);

/// With `pdl`, it runs beside the copy of the source.
void pack_tma_weights(const TmaLayout& layout, const void* weight, void* packed, bool pdl, const Target& target,
                      cudaStream_t stream);

/// Adds the parts of the weight's gradient, and puts the taps last.
void gather_weight_gradient(const TmaLayout& layout, const float* parts, void* gradient, const Target& target,
                            cudaStream_t stream);

}  // namespace assay::kernels::conv_transpose3d
