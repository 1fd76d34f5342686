#include "assay/harness/guards/buffer.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <cstring>
#include <numeric>

#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

constexpr int64_t kAlignment = 512;
constexpr int64_t kSmallestZone = int64_t{16} << 10;
constexpr int64_t kLargestZone = int64_t{4} << 20;

Shape strides_for(const Shape& shape, Layout layout) {
  std::vector<size_t> fastest_first(shape.size());
  std::iota(fastest_first.rbegin(), fastest_first.rend(), 0);
  if (layout == Layout::kChannelsLast && shape.size() >= 3) {
    std::rotate(fastest_first.begin(), fastest_first.end() - 2, fastest_first.end() - 1);
  }
  const int64_t gap = layout == Layout::kStrided ? 1 : 0;
  Shape strides(shape.size());
  int64_t stride = 1 + gap;
  for (const size_t axis : fastest_first) {
    strides[axis] = stride;
    stride = stride * std::max<int64_t>(shape[axis], 1) + gap;
  }
  return strides;
}

int64_t span_elements(const Shape& shape, const Shape& strides) {
  if (element_count(shape) == 0) {
    return 0;
  }
  int64_t span = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    span += (shape[axis] - 1) * strides[axis];
  }
  return span;
}

/// Bypasses LibTorch's pool, inside which a sanitizer sees no borders.
at::Tensor allocate_alone(int64_t bytes, at::Device device) {
  const auto options = at::device(device).dtype(at::kByte);
  if (!device.is_cuda() || bytes == 0) {
    return at::empty({bytes}, options);
  }
  void* memory = nullptr;
  check_cuda(cudaMalloc(&memory, bytes), "allocating GPU memory");
  return at::from_blob(memory, {bytes}, [](void* pointer) { cudaFree(pointer); }, options);
}

/// The value of bits_of(tensor)'s elements where they consist of the fill's byte.
int64_t fill_value(Fill fill, int64_t element_bytes) {
  int64_t value = 0;
  std::memset(&value, static_cast<int>(fill), sizeof(value));
  return element_bytes == 1 ? static_cast<int64_t>(fill) : value >> (64 - 8 * element_bytes);
}

}  // namespace

Placement placement_for(const Shape& shape, Layout layout) {
  return {.strides = strides_for(shape, layout), .offset = layout == Layout::kMisaligned ? 1 : 0};
}

Buffer::Buffer(Shape shape, at::ScalarType dtype, const Placement& placement, at::Device device, bool red_zones)
    : shape_(std::move(shape)), strides_(placement.strides), dtype_(dtype) {
  const auto element_bytes = static_cast<int64_t>(c10::elementSize(dtype));
  span_bytes_ = span_elements(shape_, strides_) * element_bytes;
  // As long as the tensor itself, up to a limit, so that an index off by a row, a plane or a sample lands in it.
  const int64_t zone =
      red_zones ? kernels::round_up(std::clamp(span_bytes_, kSmallestZone, kLargestZone), kAlignment) : 0;
  start_byte_ = zone + placement.offset * element_bytes;
  const int64_t bytes = start_byte_ + span_bytes_ + zone;
  bytes_ = red_zones ? at::empty({bytes}, at::device(device).dtype(at::kByte)) : allocate_alone(bytes, device);
  tensor_ = view_in(bytes_);
}

at::Tensor Buffer::view_in(const at::Tensor& bytes) const {
  return bytes.narrow(0, start_byte_, span_bytes_).view(dtype_).as_strided(shape_, strides_);
}

void Buffer::fill_around(Fill fill) {
  around_ = fill;
  bytes_.fill_(static_cast<int64_t>(fill));
}

void Buffer::fill_inside(Fill fill) const { bits_of(tensor_).fill_(fill_value(fill, tensor_.element_size())); }

Tensors Buffer::surroundings() const {
  if (tensor_.is_non_overlapping_and_dense()) {
    return {bytes_.slice(0, 0, start_byte_), bytes_.slice(0, start_byte_ + span_bytes_)};
  }
  const at::Tensor blanked = bytes_.clone();
  bits_of(view_in(blanked)).fill_(fill_value(around_, tensor_.element_size()));
  return {blanked};
}

std::optional<int64_t> Buffer::first_stray_write() const {
  for (const at::Tensor& bytes : surroundings()) {
    if (const at::Tensor changed = bytes.ne(static_cast<int64_t>(around_)); changed.any().item<bool>()) {
      return bytes.storage_offset() + changed.to(at::kByte).argmax().item<int64_t>() - start_byte_;
    }
  }
  return std::nullopt;
}

at::Tensor holds_fill(const at::Tensor& tensor, Fill fill) {
  return bits_of(tensor).eq(fill_value(fill, tensor.element_size()));
}

}  // namespace assay
