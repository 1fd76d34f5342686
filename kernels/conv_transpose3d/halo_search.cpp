// Lists the layouts that can serve a job on the halo paths.
#include <algorithm>
#include <numeric>
#include <vector>

#include "assay/kernels/common/shape.hpp"
#include "assay/kernels/conv_transpose3d/halo_layout.hpp"

namespace assay::kernels::conv_transpose3d {
namespace {

using Five = std::array<int64_t, 5>;

/// Lengths of up to `most` that cut `size` into nearly equal pieces, and powers of two.
std::vector<int> lengths_for(int size, int most, int multiple) {
  std::vector<int> lengths;
  const auto add = [&](int length) {
    if (length = std::min(length, size); length <= most && std::ranges::count(lengths, length) == 0) {
      lengths.push_back(length);
    }
  };
  for (int limit = multiple; limit <= 2 * most; limit *= 2) {
    add(round_up(ceil_div(size, ceil_div(size, limit)), multiple));
    add(limit);
  }
  return lengths;
}

int even_share(int size, int most) { return ceil_div(size, ceil_div(size, most)); }

class Search {
 public:
  Search(const HaloLayout& shared, const Target& target, const std::function<void(const HaloLayout&)>& visit)
      : target_(target), visit_(visit), layout_(shared), planned_width_(shared.axes[2]) {}

  void run() {
    const Volume source = layout_.boxes.source;
    choose_blocks();
    const int padded = round_up(source.channels, layout_.chunk_elements());
    const Five shape{source.batch, int64_t{padded} * layout_.groups, source.sizes[0], source.sizes[1], source.sizes[2]};
    const Five strides = channels_last_strides(shape);
    if (access_for(layout_.boxes, layout_.dtype, nullptr) != Access::kChunks &&
        strides[0] <= kMaxCount / source.batch) {
      layout_.repacked = source;
      layout_.boxes.source = volume_of(shape, strides, layout_.groups);
      choose_blocks();
    }
  }

 private:
  [[nodiscard]] bool is_weight() const { return layout_.result == Result::kWeightGradient; }

  void choose_blocks() {
    const int channels = layout_.other.channels;
    for (const int columns : {16, 32, 48, 64, 128}) {
      const bool exists =
          ((columns != 48 && columns <= 64) || layout_.uses_wgmma) && (columns <= 32 || layout_.parts == 1);
      const bool is_half_empty = columns > 16 && 2 * channels <= columns;
      if (!exists || is_half_empty || (columns == 16 && channels > 32) || (columns == 48 && channels % 64 == 0)) {
        continue;
      }
      layout_.columns = columns;
      layout_.column_tiles = Divisor(ceil_div(channels, columns));
      for (const int warpgroups : {1, 2}) {
        layout_.warpgroups = warpgroups;
        for (int cells = is_weight() ? kMaxTileCells : layout_.threads(); cells >= 16; cells /= 2) {
          // Tiles are smaller than a block only where their boxes would not fit.
          if (choose_tiles(cells) && (!is_weight() || cells <= 64)) {
            break;
          }
          if (!is_weight() && warpgroups == 2) {
            break;
          }
        }
      }
    }
  }

  /// Tiles of up to so many cells. Returns whether any fits.
  bool choose_tiles(int most) {
    constexpr size_t kKept = 3;
    const Volume& source = layout_.boxes.source;
    const auto& [depth, height, width] = layout_.axes;
    std::vector<std::pair<double, Extent>> found;
    for (const int columns : lengths_for(width.cells, most, 2)) {
      for (const int rows : lengths_for(height.cells, most / columns, 1)) {
        const int planes = even_share(depth.cells, most / columns / rows);
        const int64_t sample_span = std::max({source.sample_stride, layout_.other.sample_stride, int64_t{1}});
        const auto room = std::clamp<int64_t>(kMaxCount / sample_span, 1, most / columns / rows / planes);
        set_tiles({even_share(source.batch, static_cast<int>(room)), Divisor(planes), Divisor(rows), Divisor(columns)});
        found.emplace_back(cost_of_tiles(most), layout_.boxes.cells);
      }
    }
    std::ranges::sort(found, {}, [](const auto& entry) { return entry.first; });
    size_t kept = 0;
    for (size_t i = 0; i < found.size() && kept < kKept; ++i) {
      set_tiles(found[i].second);
      kept += choose_stages() ? 1 : 0;
    }
    return kept > 0;
  }

  /// A rough one, in cycles for each chunk of the source's channels.
  [[nodiscard]] double cost_of_tiles(int most) const {
    const Boxes& boxes = layout_.boxes;
    const auto row_cost = [](const Volume& volume, int length) {
      return length + (volume.strides[2] == 1 ? 12.0 : 1.0);
    };
    const double loads =
        row_cost(boxes.source, boxes.box.columns.value()) * boxes.box.count() / boxes.box.columns.value();
    const double stores = row_cost(layout_.other, boxes.cells.columns.value() * layout_.axes[2].stride) *
                          boxes.cells.count() / boxes.cells.columns.value() * layout_.phases / layout_.axes[2].stride;
    const double share = static_cast<double>(layout_.columns) / boxes.source.channels;
    return boxes.tiles.count() * (loads + stores * share + (1.0 + boxes.bank_conflicts) * most * layout_.taps() / 8);
  }

  void set_tiles(const Extent& cells) {
    Boxes& boxes = layout_.boxes;
    GemmAxis& width = layout_.axes[2] = planned_width_;
    const bool takes_pairs =
        layout_.dtype != DType::kFloat32 && boxes.source.strides[2] == 1 && boxes.source.sizes[2] % 2 == 0;
    if (takes_pairs && width.origin % 2 != 0) {
      --width.origin;
      ++width.reach;
    }
    const std::array lengths{cells.planes.value(), cells.rows.value(), cells.columns.value()};
    std::array<int, 3> box{};
    std::array<int, 3> tiles{};
    for (size_t i = 0; i < box.size(); ++i) {
      box[i] = (lengths[i] - 1) * boxes.steps[i] + layout_.axes[i].reach + 1;
      tiles[i] = ceil_div(layout_.axes[i].cells, lengths[i]);
      boxes.origins[i] = layout_.axes[i].origin;
    }
    box[2] = round_up(box[2], takes_pairs || boxes.steps[2] % 2 == 0 ? 2 : 1);
    // Such a box fits nowhere, and its count must not overflow.
    constexpr int64_t kTooMany = 1 << 15;
    if (int64_t{box[0]} * box[1] * box[2] * cells.samples > kTooMany) {
      box = {1, 1, kTooMany};
    }
    boxes.cells = cells;
    boxes.tiles = {ceil_div(boxes.source.batch, cells.samples), Divisor(tiles[0]), Divisor(tiles[1]),
                   Divisor(tiles[2])};
    boxes.box = {cells.samples, Divisor(box[0]), Divisor(box[1]), Divisor(box[2])};
    boxes.first_odd = boxes.steps[2] % 2 == 0 ? boxes.box.count() / 2 : 0;
    boxes.access = access_for(boxes, layout_.dtype, nullptr);
    boxes.bank_conflicts = static_cast<float>(bank_conflicts_of(boxes));
  }

  void set_chunks(int most) {
    const int all = ceil_div(layout_.boxes.source.channels, layout_.chunk_elements());
    const int chunks = even_share(all, most);
    layout_.boxes.chunks = Divisor(chunks);
    layout_.boxes.pitch = chunks / 2 * 2 + 1;
    layout_.stages = Divisor(ceil_div(all, chunks));
    for (int i = 0; i < layout_.phases; ++i) {
      layout_.first_slabs[i + 1] = layout_.first_slabs[i] + ceil_div(layout_.phase_taps[i] * chunks, kSlabChunks);
    }
  }

  [[nodiscard]] int fixed_bytes() const {
    return kRingSlabs * layout_.columns * kSlabChunks * kVectorBytes + static_cast<int>(sizeof(HaloHeader));
  }

  /// The most chunks whose box leaves room for so many blocks on a multiprocessor, and for so many bytes in each.
  [[nodiscard]] int chunks_that_fit(int blocks, int beside) const {
    constexpr int kReserved = 1024;
    const int room = (target_.shared_bytes_per_block + kReserved) / blocks - kReserved - fixed_bytes() - beside;
    const int pitch = room / (layout_.boxes.box.count() * kVectorBytes);
    return pitch < 1 ? 0 : pitch - (1 - pitch % 2);
  }

  bool choose_stages() {
    if (is_weight()) {
      return choose_units();
    }
    bool is_found = false;
    const int along_width = layout_.other.strides[2] == 1 ? layout_.axes[2].stride : 1;
    for (const int together : {along_width, 0}) {
      if (together != 0 || along_width > 1) {
        is_found = choose_room(std::max(together, 1)) || is_found;
      }
    }
    return is_found;
  }

  /// With so many phases staged together.
  bool choose_room(int together) {
    const int beside = set_staging(together, layout_.result_dtype);
    int last = 0;
    for (const int blocks : {layout_.resident_blocks(), std::min(layout_.resident_blocks(), 2), 1}) {
      for (const bool shares_room : {false, true}) {
        const int most = chunks_that_fit(blocks, shares_room ? 0 : beside);
        if (most == 0 || (shares_room ? together > 1 : layout_.phases == 1) || (blocks == 1 && last > 1)) {
          continue;
        }
        set_chunks(most);
        // A box with room of its own is worth it only if it can stay.
        if (layout_.boxes.chunks.value() > last && (shares_room || together > 1 || layout_.stages.value() == 1)) {
          last = layout_.boxes.chunks.value();
          choose_runs(together, shares_room);
        }
      }
    }
    return last > 0;
  }

  /// Returns its bytes.
  int set_staging(int together, DType dtype) {
    const Volume& result = layout_.other;
    const int elements = kVectorBytes / bytes_of(dtype);
    const int places = layout_.boxes.cells.count() * together;
    layout_.stored_dtype = dtype;
    if (result.channel_stride == 1 && together == 1) {
      const int vector = std::gcd(elements, result.channels);
      layout_.staging = {Divisor(1), layout_.columns + elements, 1, 0, vector, Divisor(layout_.columns / vector)};
      return places * layout_.staging.place_pitch * bytes_of(dtype);
    }
    const int length = layout_.boxes.cells.columns.value() * together;
    const int vector = together == layout_.axes[2].stride ? std::gcd(std::gcd(elements, length), result.sizes[2]) : 1;
    layout_.staging = {Divisor(together),       1, round_up(places, 4 * elements) + elements, 0, vector,
                       Divisor(places / vector)};
    return layout_.columns * layout_.staging.channel_pitch * bytes_of(dtype);
  }

  void choose_runs(int together, bool shares_room) {
    const auto offer_with = [&](int length, int splits) {
      layout_.run_length = Divisor(length);
      layout_.runs = Divisor(ceil_div(layout_.phases, length));
      layout_.splits = Divisor(splits);
      const int staged = set_staging(together, splits > 1 ? DType::kFloat32 : layout_.result_dtype);
      layout_.staging.start = shares_room ? 0 : layout_.boxes.bytes();
      offer(std::max(layout_.boxes.bytes(), layout_.staging.start + staged));
    };
    const bool keeps_box = !shares_room && layout_.stages.value() == 1;
    for (int length = keeps_box ? layout_.phases : together; length > together;
         length = round_up(ceil_div(length, 2), together)) {
      offer_with(length, 1);
    }
    offer_with(together, 1);
    const int64_t blocks = layout_.blocks();
    const int chunks = layout_.boxes.chunks.value();
    const int all = ceil_div(layout_.boxes.source.channels, layout_.chunk_elements());
    for (int splits = 2; shares_room && splits <= all && blocks * splits <= int64_t{4} * target_.multiprocessors;
         splits *= 2) {
      set_chunks(std::min(chunks, all / splits));
      offer_with(1, splits);
    }
  }

  /// The taps and chunks of a block, for the weight's gradient.
  bool choose_units() {
    const int units = layout_.threads() / layout_.chunk_elements();
    const int fitting = chunks_that_fit(layout_.resident_blocks() > 1 && chunks_that_fit(2, 0) > 0 ? 2 : 1, 0);
    int last = 0;
    for (int runs = ceil_div(layout_.taps(), units), tried = 0; fitting > 0 && tried < 3; runs *= 2, ++tried) {
      const int length = ceil_div(layout_.taps(), runs);
      set_chunks(std::min(units / length, fitting));
      if (layout_.boxes.chunks.value() > last) {
        last = layout_.boxes.chunks.value();
        layout_.run_length = Divisor(length);
        layout_.runs = Divisor(ceil_div(layout_.taps(), length));
        choose_splits();
      }
    }
    return last > 0;
  }

  void choose_splits() {
    // The tensor cores round toward zero, so no block may sum too many tiles.
    constexpr int kMaxTiles = 256;
    const int tiles = layout_.boxes.tiles.count();
    layout_.splits = Divisor(1);
    const int64_t blocks = layout_.blocks();
    int last = 0;
    for (const int blocks_per_sm : {0, 1, 2, 3, 4, 8}) {
      const auto wanted = static_cast<int>(int64_t{blocks_per_sm} * target_.multiprocessors / blocks);
      if (const int splits = std::clamp(wanted, ceil_div(tiles, kMaxTiles), tiles); splits > last) {
        last = splits;
        layout_.splits = Divisor(splits);
        layout_.stored_dtype = splits > 1 ? DType::kFloat32 : layout_.result_dtype;
        offer(std::max(layout_.boxes.bytes(), layout_.columns * (layout_.threads() + 4) * int{sizeof(float)}));
      }
    }
  }

  void offer(int bytes) {
    // With more taps, the products outweigh the packing, and packed slabs cost them less.
    const auto& steps = layout_.boxes.steps;
    layout_.reads_input = layout_.taps() <= steps[0] * steps[1] * steps[2] && can_read_input(layout_);
    layout_.shared_bytes = fixed_bytes() + bytes;
    const int64_t packed = layout_.set_slabs() * layout_.groups * layout_.column_tiles.value();
    if (layout_.shared_bytes <= target_.shared_bytes_per_block && layout_.blocks() <= kMaxCount &&
        packed <= kMaxCount / (is_weight() ? 1 : layout_.slab_size() * kMaxAllPhases / kSlabChunks)) {
      visit_(layout_);
    }
  }

  const Target& target_;
  const std::function<void(const HaloLayout&)>& visit_;
  HaloLayout layout_;
  GemmAxis planned_width_;
};

}  // namespace

void for_each_halo_layout(const Job& job, const Target& target, const std::function<void(const HaloLayout&)>& visit) {
  if (const std::optional<HaloLayout> shared = describe(job, target); shared && shared->phases <= kMaxAllPhases) {
    Search(*shared, target, visit).run();
  }
}

}  // namespace assay::kernels::conv_transpose3d
