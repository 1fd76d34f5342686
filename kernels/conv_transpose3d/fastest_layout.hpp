#pragma once

#include <algorithm>
#include <list>
#include <optional>

#include "assay/kernels/conv_transpose3d/paths.hpp"

namespace assay::kernels::conv_transpose3d {

/// The layout with the least estimate, of those that `for_each` offers. Each thread remembers its recent answers.
template <typename Layout, typename ForEach>
std::optional<Layout> fastest_layout(const Job& job, const Target& target, const ForEach& for_each) {
  struct Answer {
    Job job;
    Target target;
    std::optional<Layout> layout;
  };
  constexpr size_t kKept = 256;
  thread_local std::list<Answer> answers;
  const auto known =
      std::ranges::find_if(answers, [&](const Answer& answer) { return answer.job == job && answer.target == target; });
  if (known != answers.end()) {
    answers.splice(answers.begin(), answers, known);
    return known->layout;
  }
  std::optional<Layout> best;
  double least = 0;
  for_each(job, target, [&](const Layout& layout) {
    if (const double time = microseconds_of(layout, target); !best || time < least) {
      best = layout;
      least = time;
    }
  });
  answers.push_front({job, target, best});
  answers.resize(std::min(answers.size(), kKept));
  return best;
}

}  // namespace assay::kernels::conv_transpose3d
