#include "assay/harness/checks/gradients.hpp"

#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

template <typename Described, typename Test>
void choose(std::vector<size_t>& chosen, const std::vector<Described>& all, const char* what, const Test& by_default) {
  const bool is_given = !chosen.empty();
  for (size_t i = 0; i < all.size() && !is_given; ++i) {
    if (at::isFloatingType(all[i].dtype) && by_default(all[i])) {
      chosen.push_back(i);
    }
  }
  require(!chosen.empty(), "a backward pass needs a floating-point ", what);
  for (const size_t i : chosen) {
    require(i < all.size() && at::isFloatingType(all[i].dtype), "there is no floating-point ", what, ' ', i);
  }
}

Reference differentiated(Reference forward, size_t input_count, GradientOptions options) {
  return [forward = std::move(forward), input_count, options = std::move(options)](const Tensors& tensors) {
    const c10::AutoGradMode recording(true);
    // The shaker belongs to this thread, so the backward pass must stay on it.
    c10::AutogradState& state = c10::AutogradState::get_tls_state();
    const auto restore = c10::make_scope_exit(
        [&state, was = state.get_multithreading_enabled()] { state.set_multithreading_enabled(was); });
    state.set_multithreading_enabled(false);
    Tensors inputs(tensors.begin(), tensors.begin() + static_cast<ptrdiff_t>(input_count));
    Tensors leaves;
    for (const size_t i : options.inputs) {
      leaves.push_back(inputs[i] = inputs[i].detach().requires_grad_());
    }
    const Tensors outputs = forward(inputs);
    Tensors roots;
    Tensors upstream;
    for (size_t k = 0; k < options.outputs.size(); ++k) {
      if (const at::Tensor& output = outputs.at(options.outputs[k]); output.requires_grad()) {
        roots.push_back(output);
        upstream.push_back(tensors[input_count + k].to(output.scalar_type()));
      }
    }
    const Tensors gradients = roots.empty() ? Tensors(leaves.size())
                                            : torch::autograd::grad(roots, leaves, upstream, /*retain_graph=*/false,
                                                                    /*create_graph=*/false, /*allow_unused=*/true);
    Tensors results;
    for (size_t i = 0; i < outputs.size() && options.keeps_forward; ++i) {
      results.push_back(outputs[i].detach());
    }
    for (size_t k = 0; k < leaves.size(); ++k) {
      const at::Tensor gradient = gradients[k].defined() ? gradients[k].detach() : at::zeros_like(leaves[k].detach());
      results.push_back(gradient.is_sparse() ? gradient.to_dense() : gradient);
    }
    return results;
  };
}

}  // namespace

Problem backward_of(const Problem& forward, GradientOptions options) {
  choose(options.inputs, forward.inputs, "input",
         [](const Input& input) { return input.role != Role::kMask && input.role != Role::kFixed; });
  choose(options.outputs, forward.outputs, "output", [](const Output& output) { return !output.is_rounded; });
  Problem backward{
      .inputs = forward.inputs,
      .outputs = options.keeps_forward ? forward.outputs : std::vector<Output>(),
      .reference = differentiated(forward.reference, forward.inputs.size(), options),
      .flops = (options.keeps_forward ? 3 : 2) * forward.flops,
      .scratch_elements = 2 * forward.scratch_elements,
      .piece_bytes = forward.piece_bytes,
  };
  if (forward.frugal_reference) {
    backward.frugal_reference = differentiated(forward.frugal_reference, forward.inputs.size(), options);
  }
  for (const size_t i : options.outputs) {
    const Output& output = forward.outputs[i];
    backward.inputs.push_back({.name = options.prefix + output.name,
                               .shape = output.shape,
                               .role = Role::kState,
                               .dtype = output.dtype,
                               .stock = Distribution::normal(0, 1),
                               .batch_axis = output.batch_axis});
  }
  const bool has_samples =
      std::ranges::all_of(forward.outputs, [](const Output& output) { return output.batch_axis != kNoAxis; });
  for (const size_t i : options.inputs) {
    const Input& input = forward.inputs[i];
    backward.inputs[i].is_differentiated = true;
    backward.outputs.push_back({.name = options.prefix + input.name,
                                .shape = input.shape,
                                .dtype = input.dtype,
                                .batch_axis = has_samples ? input.batch_axis : kNoAxis,
                                .sums_over_batch = has_samples && input.batch_axis == kNoAxis,
                                .is_gradient = true});
  }
  return backward;
}

}  // namespace assay
