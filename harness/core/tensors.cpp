#include "assay/harness/core/tensors.hpp"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "assay/harness/base/names.hpp"
#include "assay/harness/core/device.hpp"
#include "assay/harness/core/elementwise.hpp"

namespace assay {
namespace {

constexpr auto kDtypes = names_of<at::ScalarType>("type", {
                                                              {at::kDouble, "float64"},
                                                              {at::kFloat, "float32"},
                                                              {at::kHalf, "float16"},
                                                              {at::kBFloat16, "bfloat16"},
                                                              {at::kFloat8_e4m3fn, "float8_e4m3fn"},
                                                              {at::kFloat8_e5m2, "float8_e5m2"},
                                                              {at::kFloat8_e4m3fnuz, "float8_e4m3fnuz"},
                                                              {at::kFloat8_e5m2fnuz, "float8_e5m2fnuz"},
                                                              {at::kLong, "int64"},
                                                              {at::kInt, "int32"},
                                                              {at::kShort, "int16"},
                                                              {at::kChar, "int8"},
                                                              {at::kUInt64, "uint64"},
                                                              {at::kUInt32, "uint32"},
                                                              {at::kUInt16, "uint16"},
                                                              {at::kByte, "uint8"},
                                                              {at::kBool, "bool"},
                                                          });

std::string shortest_digits(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

}  // namespace

std::string dtype_name(at::ScalarType dtype) {
  return kDtypes.has(dtype) ? kDtypes.name(dtype) : std::string(c10::toString(dtype));
}

at::ScalarType parse_dtype(std::string_view name) { return kDtypes.parse(name); }

at::Tensor bits_of(const at::Tensor& tensor) {
  switch (tensor.element_size()) {
    case 1:
      return tensor.view(at::kByte);
    case 2:
      return tensor.view(at::kShort);
    case 4:
      return tensor.view(at::kInt);
    case 8:
      return tensor.view(at::kLong);
    default:
      throw InvalidArgument("tensors of type " + dtype_name(tensor.scalar_type()) + " are not supported");
  }
}

std::string digits_of(const at::Tensor& element) {
  if (element.is_complex()) {
    const auto value = element.item<c10::complex<double>>();
    return concat(shortest_digits(value.real()), std::signbit(value.imag()) ? "" : "+", shortest_digits(value.imag()),
                  'j');
  }
  if (element.is_floating_point()) {
    return shortest_digits(element.to(at::kDouble).item<double>());
  }
  const auto whole = element.to(at::kLong).item<int64_t>();
  return element.scalar_type() == at::kUInt64 ? concat(static_cast<uint64_t>(whole)) : concat(whole);
}

bool same_bits(const at::Tensor& a, const at::Tensor& b) {
  if (!a.defined() || !b.defined()) {
    return a.defined() == b.defined();
  }
  return a.scalar_type() == b.scalar_type() && bits_of(a).equal(bits_of(b).to(a.device()));
}

bool same_bits(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, [](const at::Tensor& x, const at::Tensor& y) { return same_bits(x, y); });
}

uint64_t checksum(const at::Tensor& tensor) {
  const at::Tensor bits = bits_of(tensor).contiguous();
  const at::Tensor sums = at::zeros({checksum_parts(bits.is_cuda(), bits.numel())}, bits.options().dtype(at::kLong));
  partial_checksums(queue_of(bits.device()), bits.const_data_ptr(), static_cast<int>(bits.element_size()), bits.numel(),
                    static_cast<uint64_t*>(sums.data_ptr()));
  const at::Tensor host = sums.cpu();
  const auto* first = static_cast<const uint64_t*>(host.const_data_ptr());
  return std::accumulate(first, first + host.numel(), uint64_t{0});
}

Tensors copy_to(const Tensors& tensors, at::Device device) {
  Tensors copies;
  for (const at::Tensor& tensor : tensors) {
    copies.push_back(tensor.defined() ? tensor.to(device, tensor.scalar_type(), /*non_blocking=*/false, /*copy=*/true,
                                                  at::MemoryFormat::Contiguous)
                                      : tensor);
  }
  return copies;
}

}  // namespace assay
