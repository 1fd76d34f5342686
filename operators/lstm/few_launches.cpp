#include "assay/operators/lstm/few_launches.hpp"

#include <ATen/ops/_thnn_fused_lstm_cell.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "assay/reference/lstm.hpp"

namespace assay::operators::lstm {

Tensors in_few_launches(const Arguments& arguments, const Options& options) {
  const int64_t directions = options.bidirectional ? 2 : 1;
  const int64_t batch = arguments.input.size(0);
  const int64_t hidden = arguments.weights[1].size(1);
  const auto in_order = [](const at::Tensor& by_step, int64_t direction) {
    return direction == 0 ? by_step : by_step.flip(0);
  };
  at::Tensor sequence = arguments.input.transpose(0, 1);
  Tensors h_n;
  Tensors c_n;
  auto weights = arguments.weights.begin();
  for (int64_t layer = 0; layer < options.layers; ++layer) {
    Tensors from_input;
    Tensors recurrent;
    for (int64_t direction = 0; direction < directions; ++direction, weights += options.bias ? 4 : 2) {
      const at::Tensor bias = options.bias ? weights[2].add(weights[3]) : at::Tensor();
      from_input.push_back(in_order(at::linear(sequence, weights[0], bias), direction));
      recurrent.push_back(weights[1].t());
    }
    // A row for each direction and sample.
    const auto initial = [&](const at::Tensor& state) {
      return state.defined() ? state.narrow(0, layer * directions, directions).flatten(0, 1)
                             : sequence.new_zeros({directions * batch, hidden});
    };
    at::Tensor h = initial(arguments.h0);
    at::Tensor c = initial(arguments.c0);
    const at::Tensor stacked = at::stack(recurrent);
    Tensors outputs;
    for (const at::Tensor& gates : at::cat(from_input, 1).unbind()) {
      const at::Tensor from_state = h.view({directions, batch, hidden}).bmm(stacked).view({directions * batch, -1});
      std::tie(h, c, std::ignore) = at::_thnn_fused_lstm_cell(gates, from_state, c);
      outputs.push_back(h);
    }
    Tensors halves = at::stack(outputs).split(batch, 1);
    halves.back() = in_order(halves.back(), directions - 1);
    sequence = at::cat(halves, 2);
    h_n.push_back(h.view({directions, batch, hidden}));
    c_n.push_back(c.view({directions, batch, hidden}));
  }
  sequence = sequence.transpose(0, 1);
  if (arguments.head_weight.defined()) {
    return {reference::Lstm::head(sequence, arguments.head_weight, arguments.head_bias)};
  }
  return {sequence, at::cat(h_n), at::cat(c_n)};
}

}  // namespace assay::operators::lstm
