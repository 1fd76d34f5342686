// A line is a row or a column of the box. Each is dealt out to several threads, whose parts a second launch folds.
#include <algorithm>
#include <type_traits>
#include <utility>

#include "assay/harness/verdict/gpu_sums.hpp"
#include "assay/kernels/common/for_each.cuh"

namespace assay {
namespace {

constexpr int64_t kThreadsToFillACard = int64_t{1} << 16;
/// Folding is serial.
constexpr int64_t kMaxParts = 512;

struct Lines {
  int64_t count;
  int64_t length;
  bool are_rows;

  [[nodiscard]] int64_t parts() const {
    return std::clamp<int64_t>(kThreadsToFillACard / count, 1, std::min(length, kMaxParts));
  }
};

/// The rows and the columns, with the fewer of them first.
std::pair<Lines, Lines> lines_of(const Box& box) {
  const Lines rows{box.rows(), box.columns(), true};
  const Lines columns{box.columns(), box.rows(), false};
  return rows.count <= columns.count ? std::pair(rows, columns) : std::pair(columns, rows);
}

/// Neighbouring threads read neighbouring elements: parts of one row, or the same part of neighbouring columns.
template <typename Summary>
struct SumPart {
  Comparands values;
  Lines lines;
  int64_t parts;
  Summary* summaries;

  ASSAY_HOST_DEVICE void operator()(int64_t thread) const {
    const int64_t line = lines.are_rows ? thread / parts : thread % lines.count;
    const int64_t part = lines.are_rows ? thread % parts : thread / lines.count;
    Summary summary;
    for (int64_t i = part; i < lines.length; i += parts) {
      const auto element = ErrorSummary::of(values, lines.are_rows ? line * lines.length + i : i * lines.count + line);
      if constexpr (std::is_same_v<Summary, SliceSums>) {
        summary += element.sums;
      } else {
        summary += element;
      }
    }
    summaries[part * lines.count + line] = summary;
  }
};

/// Leaves each line's whole in its first part.
template <typename Summary>
struct FoldParts {
  int64_t lines;
  int64_t parts;
  Summary* summaries;

  ASSAY_HOST_DEVICE void operator()(int64_t line) const {
    Summary summary;
    for (int64_t part = 0; part < parts; ++part) {
      summary += summaries[part * lines + line];
    }
    summaries[line] = summary;
  }
};

template <typename Summary>
int64_t workspace_bytes(const Lines& lines) {
  return lines.count * lines.parts() * static_cast<int64_t>(sizeof(Summary));
}

template <typename Summary>
std::vector<Summary> summarize(const Lines& lines, const Comparands& values, void* workspace, cudaStream_t stream) {
  auto* summaries = static_cast<Summary*>(workspace);
  const int64_t parts = lines.parts();
  kernels::for_each_index(true, stream, lines.count * parts, SumPart<Summary>{values, lines, parts, summaries});
  kernels::for_each_index(true, stream, lines.count, FoldParts<Summary>{lines.count, parts, summaries});
  std::vector<Summary> folded(lines.count);
  check_cuda(cudaMemcpyAsync(folded.data(), summaries, folded.size() * sizeof(Summary), cudaMemcpyDeviceToHost, stream),
             "copying from the GPU");
  check_cuda(cudaStreamSynchronize(stream), "comparing on the GPU");
  return folded;
}

}  // namespace

int64_t gpu_sums_workspace_bytes(const Box& box) {
  const auto [fewer, more] = lines_of(box);
  return std::max(workspace_bytes<ErrorSummary>(fewer), workspace_bytes<SliceSums>(more));
}

BoxSums sum_box_on_gpu(const Box& box, const Comparands& values, void* workspace, cudaStream_t stream) {
  const auto [fewer, more] = lines_of(box);
  BoxSums sums;
  // A whole summary is five times as large as a slice's sums, and a box may have millions of lines one way.
  for (const ErrorSummary& line : summarize<ErrorSummary>(fewer, values, workspace, stream)) {
    (fewer.are_rows ? sums.rows : sums.columns).push_back(line.sums);
    sums.total += line;
  }
  (more.are_rows ? sums.rows : sums.columns) = summarize<SliceSums>(more, values, workspace, stream);
  return sums;
}

}  // namespace assay
