#include "assay/harness/base/shape.hpp"

#include <numeric>

namespace assay {

int64_t element_count(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string format_shape(std::span<const int64_t> shape) {
  // Without a stream, since the operators' checks call it on every launch.
  std::string text = "(";
  for (const int64_t size : shape) {
    text.append(text.size() > 1 ? ", " : "").append(std::to_string(size));
  }
  return text.append(shape.size() == 1 ? ",)" : ")");
}

Shape unravel(int64_t position, std::span<const int64_t> shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

}  // namespace assay
