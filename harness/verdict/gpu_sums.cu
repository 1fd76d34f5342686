// A line is a row or a column of the box. Each is dealt out to several threads, whose parts a second launch folds.
#include <algorithm>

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

Lines rows_of(const Box& box) { return {box.rows(), box.columns(), true}; }
Lines columns_of(const Box& box) { return {box.columns(), box.rows(), false}; }

/// Neighbouring threads read neighbouring elements: parts of one row, or the same part of neighbouring columns.
struct SumPart {
  Comparands values;
  Lines lines;
  int64_t parts;
  ErrorSummary* summaries;

  ASSAY_HOST_DEVICE void operator()(int64_t thread) const {
    const int64_t line = lines.are_rows ? thread / parts : thread % lines.count;
    const int64_t part = lines.are_rows ? thread % parts : thread / lines.count;
    ErrorSummary summary;
    for (int64_t i = part; i < lines.length; i += parts) {
      summary += ErrorSummary::of(values, lines.are_rows ? line * lines.length + i : i * lines.count + line);
    }
    summaries[part * lines.count + line] = summary;
  }
};

/// Leaves each line's whole in its first part.
struct FoldParts {
  int64_t lines;
  int64_t parts;
  ErrorSummary* summaries;

  ASSAY_HOST_DEVICE void operator()(int64_t line) const {
    ErrorSummary summary;
    for (int64_t part = 0; part < parts; ++part) {
      summary += summaries[part * lines + line];
    }
    summaries[line] = summary;
  }
};

std::vector<ErrorSummary> summarize(const Lines& lines, const Comparands& values, void* workspace,
                                    cudaStream_t stream) {
  auto* summaries = static_cast<ErrorSummary*>(workspace);
  const int64_t parts = lines.parts();
  kernels::for_each_index(true, stream, lines.count * parts, SumPart{values, lines, parts, summaries});
  kernels::for_each_index(true, stream, lines.count, FoldParts{lines.count, parts, summaries});
  std::vector<ErrorSummary> folded(lines.count);
  check_cuda(
      cudaMemcpyAsync(folded.data(), summaries, folded.size() * sizeof(ErrorSummary), cudaMemcpyDeviceToHost, stream),
      "copying from the GPU");
  check_cuda(cudaStreamSynchronize(stream), "comparing on the GPU");
  return folded;
}

}  // namespace

int64_t gpu_sums_workspace_bytes(const Box& box) {
  const auto summaries = [](const Lines& lines) { return lines.count * lines.parts(); };
  return std::max(summaries(rows_of(box)), summaries(columns_of(box))) * static_cast<int64_t>(sizeof(ErrorSummary));
}

BoxSums sum_box_on_gpu(const Box& box, const Comparands& values, void* workspace, cudaStream_t stream) {
  BoxSums sums;
  for (const ErrorSummary& row : summarize(rows_of(box), values, workspace, stream)) {
    sums.rows.push_back(row.sums);
    sums.total += row;
  }
  for (const ErrorSummary& column : summarize(columns_of(box), values, workspace, stream)) {
    sums.columns.push_back(column.sums);
  }
  return sums;
}

}  // namespace assay
