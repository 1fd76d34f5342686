#include "assay/harness/base/diagnosis.hpp"

#include <numeric>
#include <span>

#include "assay/harness/base/names.hpp"

namespace assay {
namespace {

/// The indices along one axis that hold outliers.
Shape indices_hit(const std::vector<SliceSums>& slices) {
  Shape hit;
  for (int64_t i = 0; i < std::ssize(slices); ++i) {
    if (slices[i].outliers > 0) {
      hit.push_back(i);
    }
  }
  return hit;
}

/// The pattern in `hit`, or an empty string if there is none.
std::string pattern_of(const Shape& hit, int64_t size) {
  const int64_t count = std::ssize(hit);
  if (count == 0 || count == size) {
    return "";
  }
  const bool one_run = hit.back() - hit.front() + 1 == count;
  if (count == 1) {
    const char* border = hit[0] == 0 ? " (the first border)" : " (the last border)";
    return concat("only index ", hit[0], size > 2 && (hit[0] == 0 || hit[0] == size - 1) ? border : "");
  }
  if (count == 2 && hit.front() == 0 && hit.back() == size - 1) {
    return "only both borders";
  }
  if (one_run) {
    return concat(hit.back() == size - 1 ? "only the tail, " : "only ", "indices ", hit.front(), " to ", hit.back());
  }
  const int64_t period = std::accumulate(hit.begin(), hit.end(), int64_t{0},
                                         [&](int64_t divisor, int64_t i) { return std::gcd(divisor, i - hit[0]); });
  return period > 1 && count > 2 ? concat("only indices ", hit[0] % period, " modulo ", period) : "";
}

/// The axes on which a first or last index holds several times its share of the outliers.
Shape axes_with_heavy_borders(const Statistics& statistics) {
  Shape axes;
  for (int64_t axis = 0; axis < std::ssize(statistics.slices); ++axis) {
    const auto& slices = statistics.slices[axis];
    if (slices.size() > 2) {
      const auto inner = std::ranges::max(std::span(slices).subspan(1, slices.size() - 2), {}, &SliceSums::outliers);
      if (std::max(slices.front().outliers, slices.back().outliers) >= 2 * inner.outliers + 4) {
        axes.push_back(axis);
      }
    }
  }
  return axes;
}

std::string place_of(const Statistics& statistics, bool sampled) {
  const int64_t elements = element_count(statistics.shape);
  const auto outliers = static_cast<int64_t>(statistics.total.outliers);
  const bool most = 2 * outliers > elements;
  if (outliers == 1 && elements > 1) {
    return "a single element";
  }
  if (sampled) {
    return most ? "everywhere" : "in part of the output";
  }
  std::vector<std::string> patterns;
  for (size_t axis = 0; axis < statistics.slices.size(); ++axis) {
    const std::string pattern = pattern_of(indices_hit(statistics.slices[axis]), statistics.shape[axis]);
    if (!pattern.empty()) {
      patterns.push_back(concat(pattern, " of axis ", axis));
    }
  }
  const int64_t tail = elements - statistics.first_outlier;
  if (!most && 10 * outliers >= 9 * tail) {
    patterns.insert(patterns.begin(), concat("the tail, from flat position ", statistics.first_outlier, " on"));
  }
  if (!patterns.empty()) {
    return join(patterns, "; ");
  }
  if (const Shape axes = axes_with_heavy_borders(statistics); !axes.empty()) {
    return concat("mostly on the borders of ", axes.size() == 1 ? "axis " : "axes ", join(axes, ", "));
  }
  return most ? "everywhere" : "scattered";
}

}  // namespace

std::string locate_errors(const Statistics& statistics, bool sampled) {
  if (statistics.total.outliers == 0) {
    return "everywhere: no element stands out, but together they stray too far";
  }
  return concat(place_of(statistics, sampled), " (", static_cast<int64_t>(statistics.total.outliers), " of ",
                element_count(statistics.shape), sampled ? " samples)" : " elements)");
}

bool is_spread_out(std::string_view location) {
  return location.starts_with("everywhere") || location.starts_with("scattered");
}

}  // namespace assay
