// Compiled without contraction of products and sums, so that host and device round alike.
#include <bit>
#include <cmath>

#include "assay/harness/base/random.hpp"
#include "assay/harness/core/elementwise.hpp"
#include "assay/kernels/common/for_each.cuh"

namespace assay {
namespace {

struct Generate {
  Recipe recipe;
  float* values;

  /// Each position has four numbers of the stream to itself.
  [[nodiscard]] ASSAY_HOST_DEVICE uint64_t bits(int64_t position, int which) const {
    return random_bits(recipe.key, 4 * position + which);
  }

  [[nodiscard]] ASSAY_HOST_DEVICE double normal(int64_t position) const {
    constexpr uint64_t kField = (1U << 21U) - 1;
    int64_t sum = -3 * static_cast<int64_t>(kField);
    for (int which = 0; which < 2; ++which) {
      const uint64_t word = bits(position, which);
      sum += static_cast<int64_t>((word & kField) + (word >> 21U & kField) + (word >> 42U & kField));
    }
    return static_cast<double>(sum) * 0x1.6a09e667f3bcdp-21;  // sqrt(2) / 2^21
  }

  /// From 0 to 3, the same along a row.
  [[nodiscard]] ASSAY_HOST_DEVICE uint64_t row_kind(int64_t position) const {
    return bits(position - position % recipe.row_length, 2) % 4;
  }

  [[nodiscard]] ASSAY_HOST_DEVICE double draw(int64_t position) const {
    const auto [kind, center, spread] = recipe.distribution;
    switch (kind) {
      case Draw::kUniform:
        return center + spread * to_unit(bits(position, 0));
      case Draw::kNormal:
        return center + spread * normal(position);
      case Draw::kMagnitude:
        return center + spread * fabs(normal(position));
      case Draw::kIntegers:
        return center + static_cast<double>(bits(position, 0) % static_cast<uint64_t>(spread));
      case Draw::kTies: {
        const uint64_t word = bits(row_kind(position) == 0 ? position - position % recipe.row_length : position, 0);
        const double value = center + spread * static_cast<double>(static_cast<int>(word % 17) - 8) / 8;
        return value == 0 && word >> 63U != 0 ? -0.0 : value;
      }
      case Draw::kSparseMask:
        if (row_kind(position) == 0 ||
            (row_kind(position) == 1 && 4 * (position % recipe.row_length) < 3 * recipe.row_length)) {
          return 0;
        }
        [[fallthrough]];
      case Draw::kMask:
        return to_unit(bits(position, 0)) < spread ? 1 : 0;
    }
    return 0;
  }

  [[nodiscard]] ASSAY_HOST_DEVICE bool is_special(int64_t position) const {
    const auto& fixed = recipe.special_positions;
    return recipe.special != Special::kNone && (position == fixed[0] || position == fixed[1] || position == fixed[2] ||
                                                to_unit(bits(position, 3)) < recipe.special_share);
  }

  [[nodiscard]] ASSAY_HOST_DEVICE uint32_t special_bits(int64_t position) const {
    const uint64_t choice = bits(position, 3) % 4;
    if (recipe.special == Special::kInfinity) {
      return choice < 2 ? 0x7F800000U : 0xFF800000U;
    }
    // All ones overflows rounding by integer addition, and a low payload does not survive truncation.
    constexpr std::array<uint32_t, 4> kNans{0x7FFFFFFFU, 0x7FC00000U, 0xFFC00000U, 0x7F800001U};
    return kNans[position == recipe.special_positions[0] ? 0 : choice];
  }

  ASSAY_HOST_DEVICE void operator()(int64_t position) const {
    if (is_special(position)) {
      values[position] = std::bit_cast<float>(special_bits(position));
      return;
    }
    const int64_t slice = recipe.scale_extent == 1 ? 0 : position / recipe.scale_stride % recipe.scale_extent;
    values[position] = static_cast<float>(draw(position) * recipe.scales[slice % recipe.scales.size()]);
  }
};

struct ShakeValue {
  Shake shake;
  const double* values;
  double* results;

  [[nodiscard]] ASSAY_HOST_DEVICE double rounded(double value) const {
    constexpr double kHalfOverflow = 65520;
    const bool half = shake.format == Precision::kFp16 && !shake.any_range;
    if (half && fabs(value) >= kHalfOverflow) {
      return value * INFINITY;
    }
    const double scaled = value * shake.scale;
    const int exponent = static_cast<int>(std::bit_cast<uint64_t>(scaled) >> 52U & 0x7FFU) - 1023;
    const int least_exponent = half ? -14 : -126;
    const int step = (exponent > least_exponent ? exponent : least_exponent) - fraction_bits(shake.format);
    const auto unit = std::bit_cast<double>(static_cast<uint64_t>(step + 1023) << 52U);
    const auto inverse_unit = std::bit_cast<double>(static_cast<uint64_t>(1023 - step) << 52U);
    const double nearest = rint(scaled * inverse_unit) * unit / shake.scale;
    return shake.gain == 1 || !std::isfinite(nearest) ? nearest : value + shake.gain * (nearest - value);
  }

  ASSAY_HOST_DEVICE void operator()(int64_t position) const {
    double value = values[position];
    if (shake.relative != 0 || shake.absolute != 0) {
      const double jitter = 2 * to_unit(random_bits(shake.key, position)) - 1;
      value = value * (1 + jitter * shake.relative) + jitter * shake.absolute;
    }
    results[position] = shake.format > Precision::kFp32 || shake.any_range ? rounded(value) : value;
  }
};

template <typename Element>
struct SumPart {
  const Element* elements;
  int64_t count;
  int64_t parts;
  bool interleaved;
  uint64_t* sums;

  ASSAY_HOST_DEVICE void operator()(int64_t part) const {
    const int64_t length = kernels::ceil_div(count, parts);
    uint64_t sum = 0;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t position = interleaved ? i * parts + part : part * length + i;
      if (position < count) {
        sum += random_bits(elements[position], position);
      }
    }
    sums[part] = sum;
  }
};

template <typename Element>
void sum_parts(Queue queue, const void* elements, int64_t count, uint64_t* sums) {
  const int64_t parts = checksum_parts(queue.on_gpu, count);
  const SumPart<Element> body{static_cast<const Element*>(elements), count, parts, queue.on_gpu, sums};
  kernels::for_each_index(queue.on_gpu, queue.stream, parts, body);
}

}  // namespace

void generate_values(Queue queue, const Recipe& recipe, float* values, int64_t count) {
  kernels::for_each_index(queue.on_gpu, queue.stream, count, Generate{.recipe = recipe, .values = values});
}

void shake_values(Queue queue, const Shake& shake, const double* values, double* results, int64_t count) {
  kernels::for_each_index(queue.on_gpu, queue.stream, count,
                          ShakeValue{.shake = shake, .values = values, .results = results});
}

int64_t checksum_parts(bool on_gpu, int64_t count) {
  return std::clamp<int64_t>(count / (on_gpu ? 16 : 1024), 1, int64_t{1} << 18);
}

void partial_checksums(Queue queue, const void* elements, int element_bytes, int64_t count, uint64_t* sums) {
  switch (element_bytes) {
    case 1:
      return sum_parts<uint8_t>(queue, elements, count, sums);
    case 2:
      return sum_parts<uint16_t>(queue, elements, count, sums);
    case 4:
      return sum_parts<uint32_t>(queue, elements, count, sums);
    default:
      return sum_parts<uint64_t>(queue, elements, count, sums);
  }
}

}  // namespace assay
