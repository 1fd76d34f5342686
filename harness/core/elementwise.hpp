// The harness's own loops over raw memory. Each is written once, and gives the same bits on the CPU and the GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "assay/harness/base/precision.hpp"

namespace assay {

/// Where a loop runs: on the host at once, or queued on a stream.
struct Queue {
  bool on_gpu = false;
  cudaStream_t stream = nullptr;
};

/// The shape of a distribution, before it is scaled and shifted.
enum class Draw : uint8_t {
  kUniform,     ///< [0, 1).
  kNormal,      ///< Mean 0, variance 1: the sum of six uniform numbers, so within 4.25.
  kMagnitude,   ///< The absolute value of kNormal.
  kIntegers,    ///< Whole numbers in [0, spread), which `spread` does not scale again.
  kTies,        ///< Eighths in [-1, 1], zeros of both signs, and a constant value in a quarter of the rows.
  kMask,        ///< 1 with probability `spread`, else 0.
  kSparseMask,  ///< As kMask, but a quarter of the rows are all 0, and a quarter are 0 but for their end.
};

/// Values are `center + spread * draw`.
struct Distribution {
  Draw draw = Draw::kUniform;
  double center = 0;
  double spread = 1;

  static constexpr Distribution uniform(double low, double high) {
    return {.draw = Draw::kUniform, .center = low, .spread = high - low};
  }
  static constexpr Distribution normal(double mean, double deviation) {
    return {.draw = Draw::kNormal, .center = mean, .spread = deviation};
  }
  static constexpr Distribution constant(double value) { return uniform(value, value); }
  /// From `low` to `high`, both included.
  static constexpr Distribution integers(double low, double high) {
    return {.draw = Draw::kIntegers, .center = low, .spread = high - low + 1};
  }
  static constexpr Distribution mask(double share_of_ones) {
    return {.draw = Draw::kMask, .center = 0, .spread = share_of_ones};
  }
};

enum class Special : uint8_t { kNone, kNan, kInfinity };

/// Everything that decides the value at a flat position of a generated tensor.
struct Recipe {
  uint64_t key = 0;
  Distribution distribution;
  int64_t row_length = 1;
  /// Position p is multiplied by `scales[p / scale_stride % scale_extent % 5]`.
  std::array<double, 5> scales{1, 1, 1, 1, 1};
  int64_t scale_stride = 1;
  int64_t scale_extent = 1;
  Special special = Special::kNone;
  double special_share = 0;
  std::array<int64_t, 3> special_positions{-1, -1, -1};
};

void generate_values(Queue queue, const Recipe& recipe, float* values, int64_t count);

/// A small random change to each value, in this order.
struct Shake {
  uint64_t key = 0;
  double relative = 0;
  double absolute = 0;
  /// Below fp32, x then becomes round(scale * x) / scale in that precision's format.
  Precision format = Precision::kFp32;
  double scale = 1;
  /// The value moves by this multiple of what that rounding would change.
  double gain = 1;
  /// The format keeps its number of bits at any magnitude. Then fp32 rounds too.
  bool any_range = false;
};

/// `results` may be `values`.
void shake_values(Queue queue, const Shake& shake, const double* values, double* results, int64_t count);

/// How many sums partial_checksums writes.
int64_t checksum_parts(bool on_gpu, int64_t count);
void partial_checksums(Queue queue, const void* elements, int element_bytes, int64_t count, uint64_t* sums);

}  // namespace assay
