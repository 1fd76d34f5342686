#include "assay/harness/spec/problem.hpp"

#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

template <typename Described>
double bytes_of(const std::vector<Described>& tensors) {
  double total = 0;
  for (const Described& tensor : tensors) {
    auto bytes = static_cast<double>(c10::elementSize(tensor.dtype));
    for (const int64_t size : tensor.shape) {
      bytes *= static_cast<double>(size);
    }
    total += bytes;
  }
  return total;
}

void require_axes(const std::string& name, const Shape& shape, std::initializer_list<int> axes) {
  require(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }), "'", name, "' cannot have the shape ",
          format_shape(shape));
  for (const int axis : axes) {
    require(axis >= kNoAxis && axis < std::ssize(shape), "'", name, "' of shape ", format_shape(shape), " has no axis ",
            axis);
  }
}

}  // namespace

Input describe_input(std::string name, const at::Tensor& tensor) {
  constexpr uintptr_t kAlignment = 64;
  const auto misalignment = static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kAlignment);
  return {.name = std::move(name),
          .shape = tensor.sizes().vec(),
          .dtype = tensor.scalar_type(),
          .placement = Placement{tensor.strides().vec(), misalignment / tensor.element_size()}};
}

double Problem::tensor_bytes() const { return bytes_of(inputs) + bytes_of(outputs); }

void Problem::validate(const std::string& owner) const {
  constexpr double kMaxBytes = 0x1p48;
  require(reference != nullptr && !outputs.empty(), owner, ": a problem needs a reference and an output");
  for (const Input& input : inputs) {
    require_axes(input.name, input.shape, {input.batch_axis, input.input_channel_axis, input.output_channel_axis});
  }
  for (const Output& output : outputs) {
    require_axes(output.name, output.shape, {output.batch_axis});
    if (const std::optional<size_t> input = output.in_place_of) {
      require(*input < inputs.size() && inputs[*input].shape == output.shape && inputs[*input].dtype == output.dtype,
              "'", output.name, "' overwrites input ", *input, ", which must exist and have its shape and type");
    }
  }
  require(tensor_bytes() <= kMaxBytes, owner, ": tensors of ", tensor_bytes(), " bytes fit no machine");
}

}  // namespace assay
