#include "assay/harness/base/shape.hpp"

#include <numeric>

#include "assay/harness/base/names.hpp"

namespace assay {

int64_t element_count(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string format_shape(std::span<const int64_t> shape) {
  return concat('(', join(shape, ", "), shape.size() == 1 ? ",)" : ")");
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
