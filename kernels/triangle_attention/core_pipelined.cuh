// The core's forward pass for large problems on Hopper: persistent, warp-specialized, and pipelined as
// FlashAttention-3.
//
// A block takes one item after another: a few tiles of 64 queries, in a few rows of one head. So each key that it reads
// from L2 serves several tiles, and each bias several rows. The producer warps take turns to fill the stages with K, V
// and the mask of all those rows.
//
// A consumer warpgroup owns one tile, and meets the others only at the stages' mbarriers. It copies its own Q, gates
// and biases to shared memory. Registers hold each row's O, maximum and sum, and the scores of two rows: while it
// computes the softmax of one, the tensor cores compute the scores of the next and the output of the last.
//
// In bfloat16 the softmax is first taken *unshifted*, without a maximum, which leaves the loop no branch. A warpgroup
// checks afterwards that its sums stayed in range. At its first failure it turns to the online softmax for good, and
// the block takes that one item again at the end.
#pragma once

#include <limits>

#include "assay/kernels/common/sm80/named_barrier.cuh"
#include "assay/kernels/common/sm90/mbarrier.cuh"
#include "assay/kernels/common/sm90/pipeline.cuh"
#include "assay/kernels/common/sm90/tile_wgmma.cuh"
#include "assay/kernels/triangle_attention/core_softmax.cuh"

namespace assay::kernels::triangle_attention::core {

/// Only for vectorized operands. A stage is one step long.
template <typename T, int Width, Tiling Shape>
class PipelinedForward {
  using Mma = TileWgmma<T>;
  static constexpr int kProducerWarps = kWarpgroupSize / kWarpSize;
  static constexpr bool kTriesUnshifted = kDTypeOf<T> == DType::kBFloat16;
  /// An index past all items.
  static constexpr unsigned kNone = std::numeric_limits<int>::max();
  static constexpr int kScores = Shape.step / 2;
  static_assert(Shape.groups == 1 && Shape.rows % 2 == 0 && Shape.length == Shape.step);
  static_assert(Shape.stages >= kProducerWarps);

 public:
  static constexpr bool kIsAvailable = Mma::kIsAvailable;
  static constexpr Tiling kShape = Shape;
  static constexpr int kThreads = Shape.threads() + kWarpgroupSize;
  static constexpr int kOthers = Shape.rows;

  using Queries = Tile<T, kTileRows, Width>[Shape.tiles][Shape.rows];
  struct Stage {
    Tile<T, Shape.step, Width> tiles[2][Shape.rows];
    uint4 words[Shape.rows][Shape.step / 4];
  };
  struct Storage {
    Queries q;
    Queries gates;
    Stage stages[Shape.stages];
    float4 biases[kScores / 4][Shape.threads()];
    uint64_t full_barrier[Shape.stages];
    uint64_t empty_barrier[Shape.stages];
    /// Each warpgroup arrives here after its last own item, when its entry below is final.
    uint64_t done_barrier;
    unsigned failed_items[Shape.tiles];
  };

#ifdef ASSAY_HOPPER
  __device__ PipelinedForward(const Params& params, Storage& storage)
      : params_(params), problem_(params.problem), storage_(storage) {}

  __device__ void run() {
    constexpr int kProducerRegisters = 32;
    constexpr int kLaunchRegisters = 512 / (Shape.tiles + 1) / 8 * 8;
    if (threadIdx.x < Shape.stages) {
      cuda::ptx::mbarrier_init(&storage_.full_barrier[threadIdx.x], kWarpSize);
      cuda::ptx::mbarrier_init(&storage_.empty_barrier[threadIdx.x], Shape.threads() / kWarpSize);
    }
    if (threadIdx.x == 0) {
      cuda::ptx::mbarrier_init(&storage_.done_barrier, Shape.tiles);
    }
    if (threadIdx.x < Shape.tiles) {
      storage_.failed_items[threadIdx.x] = kNone;
    }
    __syncthreads();
    if (warpgroup_index() < Shape.tiles) {
      warpgroup_reg_alloc<kLaunchRegisters + (kLaunchRegisters - kProducerRegisters) / Shape.tiles / 8 * 8>();
      consume();
    } else {
      warpgroup_reg_dealloc<kProducerRegisters>();
      produce();
    }
  }

 private:
  using Item = Share<Shape>;

  [[nodiscard]] __device__ Item item_at(unsigned index) const { return {problem_, problem_.queries, index}; }
  [[nodiscard]] __device__ int keys() const { return static_cast<int>(problem_.keys); }

  /// The same for all lanes, as the compiler can see. So the pipeline's state stays in uniform registers.
  [[nodiscard]] __device__ unsigned failed_item(int tile) const {
    return __shfl_sync(~0U, storage_.failed_items[tile], 0);
  }

  /// After the block's own items come those that failed, each once.
  [[nodiscard]] __device__ unsigned next_index(unsigned index) {
    if (repeated_ < 0 && (!kTriesUnshifted || item_at(index + gridDim.x).sample < problem_.batch)) {
      return index + gridDim.x;
    }
    if (repeated_ < 0) {
      if (threadIdx.x % kWarpgroupSize == 0 && threadIdx.x < Shape.threads()) {
        cuda::ptx::mbarrier_arrive(&storage_.done_barrier);
      }
      mbarrier_wait(&storage_.done_barrier, 0);
    }
#pragma unroll 1
    while (++repeated_ < Shape.tiles) {
      const unsigned failed = failed_item(repeated_);
      bool is_new = failed != kNone;
#pragma unroll
      for (int tile = 0; tile < Shape.tiles - 1; ++tile) {
        is_new = is_new && (tile >= repeated_ || failed_item(tile) != failed);
      }
      if (is_new) {
        return failed;
      }
    }
    return kNone;
  }

  template <typename Data>
  [[nodiscard]] __device__ StridedMatrix<const T> matrix(const View<Data>& view, const Place& place, int first,
                                                         int64_t positions) const {
    StridedMatrix<const T> result = matrix_of<const T>(params_, view, place, first, positions);
    result.column_stride = 1;
    result.is_vectorized = true;
    return result;
  }

  __device__ void produce() {
    const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x % kWarpgroupSize / kWarpSize), 0);
    PipelineState state{.index = warp};
    int key = warp * Shape.step;
    for (unsigned index = blockIdx.x;; index = next_index(index), key -= round_up(keys(), Shape.step)) {
      const Item item = item_at(index);
      if (item.sample >= problem_.batch) {
        return;
      }
#pragma unroll 1
      for (; key < keys(); key += kProducerWarps * Shape.step) {
        mbarrier_wait(&storage_.empty_barrier[state.index], state.phase ^ 1U);
        fill(storage_.stages[state.index], item, key);
        cp_async_commit_group();
        cp_async_wait_group<0>();
        Mma::publish();
        cuda::ptx::mbarrier_arrive(&storage_.full_barrier[state.index]);
        state.advance(Shape.stages, kProducerWarps);
      }
    }
  }

  __device__ void fill(Stage& stage, const Item& item, int key) const {
#pragma unroll 1
    for (int which = 0; which < 2; ++which) {
      const View<const void>& view = params_.sides[1][which];
      const StridedMatrix<const T> source = matrix(view, item.place(problem_), key, problem_.keys);
      TileLoader<T, Shape.step, Width, kWarpSize> loader(source);
#pragma unroll
      for (int row = 0; row < Shape.rows; ++row) {
        loader.load(stage.tiles[which][row], source);
        loader.advance(item.first_row + row + 1 < static_cast<int>(problem_.rows) ? view.strides[1] : 0, 0);
      }
    }
    constexpr int kVectors = Shape.step / 4;
    for (auto i = static_cast<int>(threadIdx.x % kWarpSize); i < Shape.rows * kVectors; i += kWarpSize) {
      const int64_t row = item.sample * problem_.rows + item.place(problem_, i / kVectors).row;
      cp_async_16(&stage.words[i / kVectors][i % kVectors],
                  params_.mask_words + row * params_.mask_pitch + key + i % kVectors * 4);
    }
  }

  __device__ void consume() {
    start(blockIdx.x);
    for (unsigned index = blockIdx.x; item_at(index).sample < problem_.batch;) {
      if (!is_own(item_at(index), index)) {
        skip();
        start(index = next_index(index));
        continue;
      }
      sync_warpgroup();
      if (kTriesUnshifted && failed_item(warpgroup_index()) == kNone && starts_unmasked()) {
        index = take<kTriesUnshifted>(index);
      } else {
        index = take<false>(index);
      }
    }
  }

  /// Returns the next item's index.
  template <bool IsUnshifted>
  [[nodiscard]] __device__ unsigned take(unsigned index) {
    OnlineSoftmax softmax[Shape.rows];
    float output[Shape.rows][Width / 2] = {};
    if (problem_.is_gated) {
      load_queries(storage_.gates, params_.operands.gate, item_at(index));
    }
    attend<IsUnshifted>(softmax, output);
    bool fails = false;
    if constexpr (IsUnshifted) {
#pragma unroll
      for (int row = 0; row < Shape.rows; ++row) {
        fails = !softmax[row].settle(output[row]) || fails;
      }
    }
    const Item item = item_at(index);
    const Epilogue<T, Width, true> epilogue(params_, item.head);
    fails = sync_warpgroup(fails) && IsUnshifted;
    if (IsUnshifted && threadIdx.x % kWarpgroupSize == 0) {
      storage_.failed_items[item.tile] = fails ? index : kNone;
    }
    start(index = next_index(index));
#pragma unroll
    for (int row = 0; row < Shape.rows; ++row) {
      if (!fails && item.first_row + row < problem_.rows) {
        epilogue.store(item.place(problem_, row), item.first, storage_.gates[item.tile][row], softmax[row],
                       output[row]);
      }
    }
    return index;
  }

  /// Whether this warpgroup has work in it.
  [[nodiscard]] __device__ bool is_own(const Item& item, unsigned index) const {
    return item.sample < problem_.batch && item.first < problem_.queries &&
           (repeated_ < 0 || failed_item(item.tile) == index);
  }

  /// Also completes its copies. Returns whether any of its threads votes.
  __device__ static bool sync_warpgroup(bool vote = false) {
    cp_async_commit_group();
    cp_async_wait_group<0>();
    Mma::publish();
    return __any_sync(~0U, named_barrier_or(1 + warpgroup_index(), kWarpgroupSize, vote));
  }

  __device__ void load_queries(Queries& target, const View<const void>& view, const Item& item) const {
    const StridedMatrix<const T> source = matrix(view, item.place(problem_), item.first, problem_.queries);
    TileLoader<T, kTileRows, Width, kWarpgroupSize> loader(source);
#pragma unroll
    for (int row = 0; row < Shape.rows; ++row) {
      loader.load(target[item.tile][row], source);
      loader.advance(item.first_row + row + 1 < static_cast<int>(problem_.rows) ? view.strides[1] : 0, 0);
    }
  }

  /// Starts the copies that an item begins with.
  __device__ void start(unsigned index) {
    if (const Item item = item_at(index); is_own(item, index)) {
      load_queries(storage_.q, params_.operands.q, item);
      next_bias_ =
          bias_vector_of(params_, item.sample, item.head, item.first, params_.padded_queries, params_.padded_keys);
      fetch_biases();
    }
  }

  /// Each thread copies those that it will read.
  __device__ void fetch_biases() {
#pragma unroll
    for (int j = 0; j < kScores / 4; ++j) {
      cp_async_16(&storage_.biases[j][threadIdx.x], params_.biases + next_bias_ + j * kWarpSize);
    }
    cp_async_commit_group();
    next_bias_ += kScores / 4 * kWarpSize;
  }

  [[nodiscard]] __device__ int wait_for_stage() {
    const int index = state_.index;
    mbarrier_wait(&storage_.full_barrier[index], state_.phase);
    state_.advance(Shape.stages);
    return index;
  }

  __device__ void release(int index) const {
    __syncwarp();
    if (threadIdx.x % kWarpSize == 0) {
      cuda::ptx::mbarrier_arrive(&storage_.empty_barrier[index]);
    }
  }

  __device__ void skip() {
    for (int key = 0; key < keys(); key += Shape.step) {
      release(wait_for_stage());
    }
  }

  /// A row whose first keys are all masked may be padding, on which an unshifted softmax would fail.
  [[nodiscard]] __device__ bool starts_unmasked() const {
    mbarrier_wait(&storage_.full_barrier[state_.index], state_.phase);
    bool all_do = true;
#pragma unroll
    for (const auto& words : storage_.stages[state_.index].words) {
      all_do = __any_sync(~0U, reinterpret_cast<const uint32_t*>(words)[threadIdx.x % kWarpSize] != 0) && all_do;
    }
    return all_do;
  }

  template <bool IsUnshifted>
  __device__ void attend(OnlineSoftmax (&softmax)[Shape.rows], float (&output)[Shape.rows][Width / 2]) {
    const auto& q = storage_.q[warpgroup_index()];
    int current = wait_for_stage();
    int previous = -1;
    float scores[2][kScores];
#pragma unroll
    for (auto& row : output) {
      warpgroup_fence_operand(row);
    }
    Mma::multiply(scores[0], q[0], storage_.stages[current].tiles[0][0], 0);
    Mma::wait(scores[0]);
    Mma::multiply(scores[1], q[1], storage_.stages[current].tiles[0][1], 0);
#pragma unroll 1
    for (int left = keys(); left > 0; left -= Shape.step) {
      const Stage& stage = storage_.stages[current];
      float biases[kScores];
      cp_async_wait_group<0>();
      load_biases<Shape.threads()>(biases, &storage_.biases[0][threadIdx.x]);
      int next = current;
#pragma unroll
      for (int row = 0; row < Shape.rows; ++row) {
        float (&own)[kScores] = scores[row % 2];
        score_all(own, params_.score_scale, biases, &stage.words[row][thread_in_group()]);
        uint32_t weights[kScores / 8][4];
        if constexpr (IsUnshifted) {
          softmax[row].update_unshifted(weights, own);
        } else {
          softmax[row].template update<kDTypeOf<T>>(weights, own, output[row], left);
        }
        Mma::wait(scores[1 - row % 2], output[(row + Shape.rows - 1) % Shape.rows]);
        if (row == 0 && previous >= 0) {
          release(previous);
        }
        if (row == 0 && left > Shape.step) {
          fetch_biases();
        }
        // After the last stage, the scores that run ahead come from it again, and are not used.
        if (row + 2 == Shape.rows && left > Shape.step) {
          next = wait_for_stage();
        }
        const int ahead = (row + 2) % Shape.rows;
        Mma::accumulate_packed(output[row], weights, stage.tiles[1][row], 0);
        Mma::multiply(own, q[ahead], storage_.stages[ahead > row ? current : next].tiles[0][ahead], 0);
      }
      previous = current;
      current = next;
    }
    Mma::wait(scores[1], output[Shape.rows - 1]);
    release(previous);
  }

  const Params& params_;
  const Problem& problem_;
  Storage& storage_;
  PipelineState state_;
  int next_bias_ = 0;
  /// The last tile whose failed item was looked at, or -1 during the block's own items.
  int repeated_ = -1;
#endif
};

}  // namespace assay::kernels::triangle_attention::core
