// The geometry of the halo paths, which compute the output and both gradients as implicit GEMMs.
//
// A *cell* is a place in the input or, for the output, one output of each phase (see layout.hpp). A *tile* is a block
// of up to 256 cells, in up to four axes. Its *box* is all that the taps reach from them in the *source*: the tile and
// its halo. The source is the input, or for the gradients the gradient of the output.
//
// Shared memory holds the box of a few channels, place by place. Those channels are a *stage*, and 16 bytes of them a
// *chunk*. ldmatrix takes an address for each row of A, so any tap, stride and dilation is only an offset in the box.
// B is packed beforehand, in *slabs* of eight chunks along K.
//
//                        M                  N            K
//   output, a phase      cells              out channels taps, in channels
//   input's gradient     cells              in channels  taps, out channels
//   weight's gradient    taps, out channels in channels  cells
#pragma once

#include <algorithm>
#include <functional>

#include "assay/kernels/conv_transpose3d/layout.hpp"
#include "assay/kernels/conv_transpose3d/paths.hpp"

namespace assay::kernels::conv_transpose3d {

inline constexpr int kSlabChunks = 8;
/// Slabs in shared memory.
inline constexpr int kRingSlabs = 4;
inline constexpr int kWarpgroupRows = 128;
inline constexpr int kMaxTileCells = 2 * kWarpgroupRows;
inline constexpr int kMaxAllPhases = 64;
/// Bounds what is counted in 32 bits.
inline constexpr int64_t kMaxCount = int64_t{1} << 30;

struct Place {
  int sample;
  int plane;
  int row;
  int column;
};

/// Numbers places in row-major order.
struct Extent {
  int samples = 1;
  Divisor planes{1};
  Divisor rows{1};
  Divisor columns{1};

  [[nodiscard]] constexpr int count() const { return samples * planes.value() * rows.value() * columns.value(); }

  [[nodiscard]] constexpr Place at(int index) const {
    const auto [any_row, column] = columns.divide(index);
    const auto [any_plane, row] = rows.divide(any_row);
    const auto [sample, plane] = planes.divide(any_plane);
    return {sample, plane, row, column};
  }

  [[nodiscard]] constexpr int index_of(const Place& place) const {
    return ((place.sample * planes.value() + place.plane) * rows.value() + place.row) * columns.value() + place.column;
  }
};

/// Where part `index` starts, if `count` things are shared out evenly.
constexpr int share_of(int index, int count, const Divisor& parts) {
  const auto [each, rest] = parts.divide(count);
  return index * each + std::min(index, rest);
}

/// A tensor. Strides count elements.
struct Volume {
  int64_t sample_stride = 0;
  int64_t channel_stride = 0;
  int64_t group_stride = 0;
  std::array<int, 3> strides{};
  std::array<int, 3> sizes{};
  int batch = 0;
  int channels = 0;  ///< Of a group.

  /// Of a group.
  [[nodiscard]] constexpr int64_t bytes(DType dtype) const {
    return int64_t{batch} * sizes[0] * sizes[1] * sizes[2] * channels * bytes_of(dtype);
  }
};

/// The stride of an axis of one element becomes 0, so that it stands in no way.
Volume volume_of(const std::array<int64_t, 5>& shape, const std::array<int64_t, 5>& strides, int groups);

enum class Access : uint8_t {
  kChunks,  ///< The channels are contiguous and aligned: cp.async copies them.
  kWords,   ///< Through registers: a float, or two 16-bit neighbours along width, of each channel.
  kHalves,  ///< Through registers, by single 16-bit elements.
};

struct Boxes {
  Volume source;
  Extent cells;  ///< Of a tile.
  Extent tiles;
  Extent box;
  /// Cell c is at `c * step + origin` in the source, less the offset of a tap.
  std::array<int, 3> steps{1, 1, 1};
  std::array<int, 3> origins{};
  Divisor chunks{1};  ///< Of a stage.
  int pitch = 1;      ///< Chunks from one place to the next. It is odd, which avoids bank conflicts.
  /// With an even step along width, the even places come first, and the odd ones from here on. Else 0.
  int first_odd = 0;
  Access access = Access::kHalves;
  float bank_conflicts = 1;  ///< The cycles that ldmatrix takes for eight cells.

  /// Where the place with this index lies in shared memory, in chunks. A cell's and a tap's add up.
  [[nodiscard]] constexpr int offset_of(unsigned index) const {
    return static_cast<int>(first_odd == 0 ? index : index % 2 * first_odd + index / 2) * pitch;
  }

  /// Cells past the tile's last repeat the first.
  [[nodiscard]] constexpr int offset_of_cell(int index) const {
    const Place cell = cells.at(index < cells.count() ? index : 0);
    return offset_of(box.index_of({cell.sample, cell.plane * steps[0], cell.row * steps[1], cell.column * steps[2]}));
  }

  [[nodiscard]] constexpr Place first_cell_of(int tile) const {
    const Place place = tiles.at(tile);
    return {place.sample * cells.samples, place.plane * cells.planes.value(), place.row * cells.rows.value(),
            place.column * cells.columns.value()};
  }

  [[nodiscard]] constexpr int bytes() const { return box.count() * pitch * kVectorBytes; }
};

/// What every block has at the start of its shared memory, after the slabs.
// NOLINTBEGIN(modernize-avoid-c-arrays): device code takes their rows as pointers
struct HaloHeader {
  /// For each chunk of a slab, its tap's and its own offset in the box. Negative past the end of K.
  int offsets[kRingSlabs][kSlabChunks];
  int zeros[4];
  /// By cell: its place in the result and the columns left from there, or for the weight's gradient its offset.
  int places[kMaxTileCells][2];
};
// NOLINTEND(modernize-avoid-c-arrays)

/// The output and the input's gradient pass through shared memory, so that stores are whole vectors.
struct Staging {
  Divisor phases{1};  ///< Along width, that it holds side by side.
  int place_pitch = 0;
  int channel_pitch = 0;
  int start = 0;       ///< In bytes from the box, whose place it takes if that is free.
  int vector = 1;      ///< Elements of a store.
  Divisor vectors{1};  ///< Along the axis that is contiguous.
};

struct HaloLayout {
  Result result = Result::kOutput;
  DType dtype = DType::kFloat32;
  DType result_dtype = DType::kFloat32;
  DType stored_dtype = DType::kFloat32;  ///< Float32 if the sum is split.
  bool uses_wgmma = false;
  int parts = 1;  ///< 2 for 3xTF32.
  int warpgroups = 1;
  int columns = 0;  ///< The N of a block.
  std::array<GemmAxis, 3> axes;
  Boxes boxes;
  /// A copy of the source with contiguous channels is made first, from this.
  std::optional<Volume> repacked;
  /// The result, or for the weight's gradient the input.
  Volume other;
  int groups = 1;
  Divisor column_tiles{1};
  Divisor stages{1};
  /// K is split among blocks: by stages, or for the weight's gradient by tiles.
  Divisor splits{1};
  /// Blocks share out the phases, or for the weight's gradient the taps, in runs of this length.
  Divisor runs{1};
  Divisor run_length{1};

  int phases = 1;
  std::array<int, kMaxAllPhases> phase_taps{};
  std::array<std::array<uint8_t, 3>, kMaxAllPhases> phase_places{};  ///< Along each axis.
  /// Slabs lie by group, column tile, phase and stage. This counts those of one stage before each phase.
  std::array<int, kMaxAllPhases + 1> first_slabs{};
  Staging staging;

  /// The weight's gradient takes small groups together, and keeps only the products within each.
  Divisor group_in{1};
  Divisor group_out{1};
  /// Its slabs are runs of the input as that lies, and so are not packed.
  bool reads_input = false;

  int64_t result_elements = 0;
  int shared_bytes = 0;

  [[nodiscard]] constexpr int chunk_elements() const { return kVectorBytes / bytes_of(dtype); }
  [[nodiscard]] constexpr int taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
  [[nodiscard]] constexpr int threads() const { return warpgroups * kWarpgroupRows; }
  /// Those that the registers of a multiprocessor hold.
  [[nodiscard]] constexpr int resident_blocks() const { return (columns > 64 ? 2 : 4) / warpgroups; }
  /// In chunks. A slab of weights ends with its offsets.
  [[nodiscard]] constexpr int slab_size() const {
    return columns * kSlabChunks + (result == Result::kWeightGradient ? 0 : 2);
  }
  [[nodiscard]] constexpr int tile_slabs() const {
    return ceil_div(boxes.cells.count(), kSlabChunks * chunk_elements());
  }
  [[nodiscard]] constexpr int64_t source_bytes() const { return boxes.source.bytes(dtype) * groups; }
  /// Of one group and column tile.
  [[nodiscard]] constexpr int64_t set_slabs() const {
    return result == Result::kWeightGradient ? int64_t{boxes.tiles.count()} * tile_slabs()
                                             : int64_t{first_slabs[phases]} * stages.value();
  }
  [[nodiscard]] constexpr int64_t blocks() const {
    return int64_t{groups} * column_tiles.value() * runs.value() * splits.value() *
           (result == Result::kWeightGradient ? stages.value() : boxes.tiles.count());
  }
};

/// What all of a job's layouts share. Nothing if it does not fit their 32-bit numbers.
std::optional<HaloLayout> describe(const Job& job, const Target& target);

/// Calls `visit` with each layout that is worth a look. There is none if the job does not fit these paths.
void for_each_halo_layout(const Job& job, const Target& target, const std::function<void(const HaloLayout&)>& visit);

/// What a block does, counted for the estimate.
struct BlockWork {
  double steps = 0;  ///< Of 32 bytes along K.
  double slabs = 0;
  double boxes = 0;
  double box_chunks = 0;
  double box_lines = 0;  ///< Pieces of cache lines.
  double flushes = 0;
  double stored_elements = 0;
  double stored_lines = 0;
};

double bank_conflicts_of(const Boxes& boxes);

BlockWork work_of(const HaloLayout& layout);

/// An estimate for an H100, good enough to rank layouts.
double microseconds_of(const HaloLayout& layout, const Target& target);

/// The fastest. Recent answers are kept.
std::optional<HaloLayout> plan_halo(const Job& job, const Target& target);

/// The fastest way to read boxes from a tensor that starts here.
Access access_for(const Boxes& boxes, DType dtype, const void* start);

struct HaloBuffers {
  const void* source = nullptr;
  /// The weight, or for its gradient the input.
  const void* factor = nullptr;
  const void* bias = nullptr;
  void* result = nullptr;
  void* workspace = nullptr;
  /// For a layout that `sums_bias`. May be null.
  void* bias_gradient = nullptr;
};

/// Whether chunks of 16-bit cells are aligned vectors of the input, if its start is, and no tile passes its end.
bool can_read_input(const HaloLayout& layout);

/// Whether the weight's gradient meets each element of the output's gradient once, and so can give that of the bias.
bool sums_bias(const HaloLayout& layout);

int64_t workspace_bytes_of(const HaloLayout& layout);

void run_halo(HaloLayout layout, const HaloBuffers& buffers, const Target& target, cudaStream_t stream);

// These fill the slabs.
void pack_halo_weights(const HaloLayout& layout, const void* weight, void* slabs, const Target& target,
                       cudaStream_t stream);
void pack_halo_input(const HaloLayout& layout, const void* input, void* slabs, const Target& target,
                     cudaStream_t stream);

/// The copy pads each group's channels with zeros, to whole chunks.
void copy_channels_last(const Volume& from, int groups, DType dtype, const void* source, void* copy,
                        const Target& target, cudaStream_t stream);

// The stencil path takes the same geometry. It does not serve the weight's gradient.
std::optional<int64_t> stencil_workspace_bytes(const Job& job, const Target& target);
void run_stencil(const Job& job, const HaloBuffers& buffers, const Target& target, cudaStream_t stream);

/// Makes the output from float32 `columns`, which have a channel for each output channel and tap.
void add_taps(const Job& job, const Volume& columns, const HaloBuffers& buffers, const Target& target,
              cudaStream_t stream);

/// `factor` holds the slabs.
using HaloKernel = void (*)(HaloLayout, HaloBuffers);

// Each is compiled by itself.
HaloKernel halo_wgmma_kernel(const HaloLayout& layout);
HaloKernel halo_mma_16bit_kernel(const HaloLayout& layout);
HaloKernel halo_mma_float32_kernel(const HaloLayout& layout);

}  // namespace assay::kernels::conv_transpose3d
