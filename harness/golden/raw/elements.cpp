#include "assay/harness/golden/raw/elements.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>

#include "assay/harness/base/names.hpp"

namespace assay {
namespace {

template <typename Element>
constexpr ElementType describe(std::string_view name) {
  // The 16-bit types convert to and from float alone.
  using Via = std::conditional_t<std::is_arithmetic_v<Element>, Element, float>;
  const auto read = [](const std::byte* memory) {
    Element element;
    std::memcpy(static_cast<void*>(&element), memory, sizeof(Element));
    return static_cast<Wide>(static_cast<Via>(element));
  };
  const auto round = [](Wide value) {
    return std::is_integral_v<Element> ? value : static_cast<Wide>(static_cast<Via>(Element(static_cast<Via>(value))));
  };
  return {name, sizeof(Element), std::is_integral_v<Element>, read, round};
}

constexpr std::array kTypes{
    describe<double>("float64"),         describe<float>("float32"),   describe<__half>("float16"),
    describe<__nv_bfloat16>("bfloat16"), describe<int64_t>("int64"),   describe<int32_t>("int32"),
    describe<int16_t>("int16"),          describe<int8_t>("int8"),     describe<uint64_t>("uint64"),
    describe<uint32_t>("uint32"),        describe<uint16_t>("uint16"), describe<uint8_t>("uint8"),
    describe<uint8_t>("bool"),
};

}  // namespace

const ElementType& element_type(std::string_view name) { return find_named(kTypes, name, "type"); }

std::vector<std::byte> fetch(const void* memory, size_t bytes) {
  std::vector<std::byte> copy(bytes);
  if (bytes == 0) {
    return copy;
  }
  require(memory != nullptr, "the pointer is null");
  cudaPointerAttributes attributes{};
  if (cudaPointerGetAttributes(&attributes, memory) != cudaSuccess) {
    cudaGetLastError();  // There is no GPU.
  }
  if (attributes.type == cudaMemoryTypeUnregistered) {
    std::memcpy(copy.data(), memory, bytes);
  } else {
    check_cuda(cudaDeviceSynchronize(), "running on the GPU");
    check_cuda(cudaMemcpy(copy.data(), memory, bytes, cudaMemcpyDefault), "copying from the GPU");
  }
  return copy;
}

}  // namespace assay
