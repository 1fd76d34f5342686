#include "assay/harness/guards/rig.hpp"

#include <ATen/ops/cat.h>

#include "assay/harness/core/device.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

/// Copies values, also into a tensor that repeats its elements by a stride of 0.
void store(at::Tensor target, at::Tensor values) {
  for (int64_t axis = 0; axis < target.dim(); ++axis) {
    if (target.stride(axis) == 0 && target.size(axis) > 1) {
      target = target.narrow(axis, 0, 1);
      values = values.narrow(axis, 0, 1);
    }
  }
  target.copy_(values);
}

bool is_small_run(const at::Tensor& tensor) {
  constexpr size_t kMaxBytes = size_t{1} << 20;
  return tensor.is_contiguous() && tensor.numel() > 0 && tensor.nbytes() <= kMaxBytes;
}

at::Tensor bytes_of_run(const at::Tensor& tensor) { return tensor.as_strided({tensor.numel()}, {1}).view(at::kByte); }

}  // namespace

Rig::Rig(const Trial& trial, bool red_zones)
    : trial_(trial), call_{.params = trial.params, .precision = trial.precision, .device = trial.device} {
  const auto add = [&](std::string name, const Shape& shape, at::ScalarType dtype, const Placement& placement,
                       bool is_input) {
    buffers_.push_back({std::move(name), Buffer(shape, dtype, placement, trial.device, red_zones), is_input});
    call_.device = buffers_.back().buffer.tensor().device();
    return buffers_.back().buffer.tensor();
  };
  for (const Input& input : trial.problem.inputs) {
    const Placement placement = input.placement.value_or(placement_for(input.shape, trial.layout));
    call_.inputs.push_back(add("input '" + input.name + "'", input.shape, input.dtype, placement, true));
  }
  const Layout output_layout = trial.layout == Layout::kMisaligned ? Layout::kMisaligned : Layout::kContiguous;
  for (const Output& output : trial.problem.outputs) {
    if (output.in_place_of) {
      buffers_.at(*output.in_place_of).is_overwritten = true;
      call_.outputs.push_back(call_.inputs.at(*output.in_place_of));
    } else {
      call_.outputs.push_back(add("output '" + output.name + "'", output.shape, output.dtype,
                                  placement_for(output.shape, output_layout), false));
    }
  }
  route_ = trial.candidate.route ? trial.candidate.route(call_) : Route{.path = trial.candidate.name};
  require(route_.workspace_bytes >= 0, trial.candidate.name, " asks for a workspace of ", route_.workspace_bytes,
          " bytes");
  call_.workspace = add("the workspace", {route_.workspace_bytes}, at::kByte, {.strides = {1}}, false);
}

void Rig::reset(Fill around, Fill poison_fill) {
  around_ = around;
  for (NamedBuffer& named : buffers_) {
    named.buffer.fill_around(around);
  }
  if (poison_fill != around) {
    poison(poison_fill);
  }
}

void Rig::poison(Fill fill) const {
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (!buffers_[i].is_input) {
      buffers_[i].buffer.fill_inside(fill);
    } else if (buffers_[i].is_overwritten) {
      store(bits_of(call_.inputs[i]), bits_of(trial_.inputs[i]));
    }
  }
}

void Rig::load_inputs() const {
  for (size_t i = 0; i < call_.inputs.size(); ++i) {
    store(bits_of(call_.inputs[i]), bits_of(trial_.inputs[i]));
  }
}

void Rig::load_decoys() const {
  for (size_t i = 0; i < call_.inputs.size(); ++i) {
    const at::Tensor& values = trial_.inputs[i];
    if (trial_.problem.inputs[i].keeps_values) {
      store(bits_of(call_.inputs[i]), bits_of(values));
    } else if (!values.is_floating_point() || values.element_size() == 1 ||
               trial_.problem.inputs[i].role == Role::kFixed) {
      store(bits_of(call_.inputs[i]), bits_of(values).flatten().roll(1).view(values.sizes()));
    } else if (call_.inputs[i].is_non_overlapping_and_dense()) {
      call_.inputs[i].copy_(values).mul_(0.5).add_(0.25);  // Without a second copy of what may be gigabytes.
    } else {
      store(call_.inputs[i], values.mul(0.5).add_(0.25));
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
  // A GPU is waited for once a comparison, so the small inputs first share one.
  const auto shares = [this](size_t i) {
    return !buffers_[i].is_overwritten && is_small_run(call_.inputs[i]) && is_small_run(trial_.inputs[i]);
  };
  Tensors now;
  Tensors loaded;
  for (size_t i = 0; i < call_.inputs.size(); ++i) {
    if (shares(i)) {
      now.push_back(bytes_of_run(call_.inputs[i]));
      loaded.push_back(bytes_of_run(trial_.inputs[i]).to(call_.device));
    }
  }
  const bool are_unchanged = now.empty() || at::cat(now).equal(at::cat(loaded));
  for (size_t i = 0; i < call_.inputs.size(); ++i) {
    if (!buffers_[i].is_overwritten && !(are_unchanged && shares(i)) && !same_bits(call_.inputs[i], trial_.inputs[i])) {
      return buffers_[i].name;
    }
  }
  return "";
}

std::string Rig::stray_write() const {
  Tensors surroundings;
  for (const NamedBuffer& named : buffers_) {
    std::ranges::move(named.buffer.surroundings(), std::back_inserter(surroundings));
  }
  if (holds_fill(at::cat(surroundings), around_).all().item<bool>()) {
    return "";
  }
  for (const auto& [name, buffer, is_input, is_overwritten] : buffers_) {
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
