#include "assay/harness/guards/rig.hpp"

#include "assay/harness/core/device.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {

Rig::Rig(const Trial& trial, bool red_zones)
    : trial_(trial), call_{.params = trial.params, .precision = trial.precision, .device = trial.device} {
  const auto add = [&](std::string name, const Shape& shape, at::ScalarType dtype, Layout layout, bool is_input) {
    buffers_.push_back({std::move(name), Buffer(shape, dtype, layout, trial.device, red_zones), is_input});
    return buffers_.back().buffer.tensor();
  };
  for (const Input& input : trial.problem.inputs) {
    call_.inputs.push_back(add("input '" + input.name + "'", input.shape, input.dtype, trial.layout, true));
  }
  const Layout output_layout = trial.layout == Layout::kMisaligned ? Layout::kMisaligned : Layout::kContiguous;
  for (const Output& output : trial.problem.outputs) {
    call_.outputs.push_back(add("output '" + output.name + "'", output.shape, output.dtype, output_layout, false));
  }
  call_.device = call_.outputs.at(0).device();
  route_ = trial.candidate.route ? trial.candidate.route(call_) : Route{.path = trial.candidate.name};
  require(route_.workspace_bytes >= 0, trial.candidate.name, " asks for a workspace of ", route_.workspace_bytes,
          " bytes");
  call_.workspace = add("the workspace", {route_.workspace_bytes}, at::kByte, Layout::kContiguous, false);
}

void Rig::reset(Fill around, Fill poison_fill) {
  for (NamedBuffer& named : buffers_) {
    named.buffer.fill_around(around);
  }
  if (poison_fill != around) {
    poison(poison_fill);
  }
}

void Rig::poison(Fill fill) const {
  for (const NamedBuffer& named : buffers_) {
    if (!named.is_input) {
      named.buffer.fill_inside(fill);
    }
  }
}

void Rig::load_inputs() const {
  for (size_t i = 0; i < call_.inputs.size(); ++i) {
    bits_of(call_.inputs[i]).copy_(bits_of(trial_.inputs[i]));
  }
}

void Rig::load_decoys() const {
  for (size_t i = 0; i < call_.inputs.size(); ++i) {
    const at::Tensor& values = trial_.inputs[i];
    if (values.is_floating_point() && trial_.problem.inputs[i].role != Role::kFixed) {
      call_.inputs[i].copy_(values).mul_(0.5).add_(0.25);
    } else {
      call_.inputs[i].copy_(values.flatten().roll(1).view(values.sizes()));
    }
  }
}

Tensors Rig::launch() const {
  Call call = call_;
  call.stream = queue_of(call.device).stream;
  trial_.candidate.run(call);
  return std::move(call.outputs);
}

std::string Rig::changed_input() const {
  for (size_t i = 0; i < call_.inputs.size(); ++i) {
    if (!same_bits(call_.inputs[i], trial_.inputs[i])) {
      return buffers_[i].name;
    }
  }
  return "";
}

std::string Rig::stray_write() const {
  for (const auto& [name, buffer, is_input] : buffers_) {
    if (const std::optional<int64_t> byte = buffer.first_stray_write()) {
      if (*byte < 0) {
        return concat("a write begins ", -*byte, " bytes before ", name);
      }
      return *byte < buffer.span_bytes()
                 ? concat("a write lies in a gap of ", name, ", at byte ", *byte)
                 : concat("a write begins ", *byte - buffer.span_bytes(), " bytes past the end of ", name);
    }
  }
  return "";
}

}  // namespace assay
