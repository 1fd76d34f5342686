#include "assay/operators/lstm/layers_binding.hpp"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/core/DeviceGuard.h>

#include "assay/harness/core/device.hpp"
#include "assay/kernels/common/sum_parts.hpp"
#include "assay/operators/common/arguments.hpp"
#include "assay/operators/common/products.hpp"

namespace assay::operators::lstm {
namespace {

constexpr const char* kOperation = "lstm";

const void* data_or_null(const at::Tensor& tensor) { return tensor.defined() ? tensor.const_data_ptr() : nullptr; }

/// Each step's first row, and then each sample's length.
std::vector<int> table_of(const at::Tensor& batch_sizes, int64_t rows) {
  require(batch_sizes.is_cpu() && batch_sizes.dim() == 1 && batch_sizes.scalar_type() == at::kLong &&
              batch_sizes.numel() > 0,
          "lstm: batch_sizes must be a vector of int64 on the CPU, and not empty");
  const auto sizes = batch_sizes.accessor<int64_t, 1>();
  const int64_t steps = sizes.size(0);
  int64_t total = 0;
  for (int64_t step = 0; step < steps; ++step) {
    require(sizes[step] > 0 && sizes[step] <= (step == 0 ? rows : sizes[step - 1]),
            "lstm: batch_sizes must be positive, and never grow or exceed the rows of the data");
    total += sizes[step];
  }
  require(total == rows && rows <= std::numeric_limits<int>::max(), "lstm: batch_sizes add up to ", total,
          ", but the data has ", rows, " rows");
  std::vector<int> table(steps + sizes[0]);
  for (int64_t step = 0; step < steps; ++step) {
    table[step] = step == 0 ? 0 : table[step - 1] + static_cast<int>(sizes[step - 1]);
    std::fill(table.begin() + steps + (step + 1 < steps ? sizes[step + 1] : 0), table.begin() + steps + sizes[step],
              step + 1);
  }
  return table;
}

/// One pass over checked arguments. LibTorch's operators in it meet neither autocast nor autograd.
class LayerStack {
 public:
  LayerStack(Arguments arguments, const LayerOptions& options) : a_(std::move(arguments)), options_(options) {
    const at::Tensor& x = a_.input;
    const kernels::DType dtype = require_floating(kOperation, x);
    const bool is_packed = options.batch_sizes.defined();
    require(x.dim() == (is_packed ? 2 : 3), "lstm: the input must have the shape ",
            is_packed ? "(rows, input_size)" : "(batch, steps, input_size)", ", but has ", format_shape(x.sizes()));
    require(!a_.head_weight.defined() || (!is_packed && options.batch_first), "lstm: a head needs the batch first");
    device_guard_.reset_device(x.device());
    Shape shape = x.sizes().vec();
    if (is_packed) {
      table_ = table_of(options.batch_sizes, x.size(0));
      shape = {std::ssize(table_) - options.batch_sizes.numel(), options.batch_sizes.numel(), x.size(1)};
    } else if (!options.batch_first) {
      std::swap(shape[0], shape[1]);
    }
    sizes_ = problem_of(shape, a_, options.stack);
    validate(sizes_);
    rows_ = is_packed ? x.size(0) : sizes_.batch * sizes_.steps;
    problem_ = {sizes_.batch, sizes_.steps, sizes_.hidden, sizes_.directions(), 0, 0, dtype, options.stack.accuracy};
    if (!is_packed) {
      problem_.sample_rows = options.batch_first ? sizes_.steps : 1;
      problem_.step_rows = options.batch_first ? 1 : std::max<int64_t>(sizes_.batch, 1);
    }
  }

  [[nodiscard]] recurrent::Plan plan(bool is_backward) const {
    const bool is_forced = !is_backward || options_.path != recurrent::Path::kCluster;
    return recurrent::make_plan(problem_, target_of(a_.input.device()), is_backward,
                                is_forced ? options_.path : std::nullopt);
  }

  Tensors forward(Tensors* saved) {
    prepare();
    const recurrent::Plan plan = this->plan(false);
    const at::Tensor workspace = at::empty({plan.workspace_bytes}, typed().dtype(at::kByte));
    const at::Tensor h_n = at::empty(state_shape(), typed());
    const at::Tensor c_n = at::empty(state_shape(), typed());
    at::Tensor input = a_.input;
    at::Tensor gates;
    for (int64_t layer = 0; layer < sizes_.layers; ++layer) {
      if (saved != nullptr || layer == 0) {
        gates = at::empty({rows_, 4 * sizes_.width()}, floats());
      }
      const bool needs_first = a_.h0.defined() && plan.path != recurrent::Path::kCluster;
      const at::Tensor first_gates =
          needs_first ? at::empty({directions(), sizes_.batch, 4 * sizes_.hidden}, floats()) : at::Tensor();
      for (int64_t direction = 0; direction < directions(); ++direction) {
        times(part(gates, direction), by_row(input), weight(layer, direction, 0).t());
        if (needs_first) {
          times(first_gates[direction], of_layer(a_.h0, layer)[direction], weight(layer, direction, 1).t());
        }
      }
      input = at::empty(sequence_shape(), typed());
      recurrent::Operands operands = operands_of(layer, gates, workspace);
      operands.first_gates = static_cast<const float*>(data_or_null(first_gates));
      operands.output = input.data_ptr();
      operands.h_n = of_layer(h_n, layer).data_ptr();
      operands.c_n = of_layer(c_n, layer).data_ptr();
      if (saved != nullptr) {
        const bool is_result = layer + 1 == sizes_.layers && !a_.head_weight.defined();
        saved->insert(saved->end(),
                      {is_result ? at::empty({0}, typed()) : input, gates, at::empty({rows_, sizes_.width()}, floats()),
                       at::empty({rows_, sizes_.width()}, typed())});
        operands.cells = saved->end()[-2].data_ptr<float>();
        operands.previous = saved->back().data_ptr();
      }
      recur(plan, layer, operands, {}, workspace);
    }
    if (!a_.head_weight.defined()) {
      return {input, h_n, c_n};
    }
    const at::Tensor output = at::empty({sizes_.batch, sizes_.head}, typed());
    if (a_.head_bias.defined()) {
      output.copy_(a_.head_bias);
    }
    times(output, input.select(1, -1), a_.head_weight.t(), a_.head_bias.defined());
    return {output};
  }

  Arguments backward(const Tensors& saved, Tensors upstream, bool wants_input, bool wants_weights) {
    prepare();
    require_saved(saved);
    Arguments g{.weights = Tensors(a_.weights.size())};
    if (a_.head_weight.defined()) {
      upstream = {through_head(checked("the output's gradient", upstream.at(0), {sizes_.batch, sizes_.head}),
                               saved[saved.size() - kSavedByLayer], g),
                  {},
                  {}};
    }
    require(upstream.size() == 3, "lstm: three gradients are needed, not ", upstream.size());
    at::Tensor of_output = checked("the output's gradient", upstream[0], sequence_shape());
    const at::Tensor of_h_n = checked("h_n's gradient", upstream[1], state_shape());
    const at::Tensor of_c_n = checked("c_n's gradient", upstream[2], state_shape());
    const recurrent::Plan plan = this->plan(true);
    const at::Tensor workspace = at::empty({plan.workspace_bytes}, typed().dtype(at::kByte));
    const at::Tensor of_gates = at::empty({rows_, 4 * sizes_.width()}, typed());
    at::Tensor of_first;
    if (a_.h0.defined()) {
      g.h0 = at::empty(state_shape(), typed());
      g.c0 = at::empty(state_shape(), typed());
      of_first = at::empty({directions(), sizes_.batch, 4 * sizes_.hidden}, typed());
    }
    for (int64_t layer = sizes_.layers; layer-- > 0;) {
      const auto own = saved.begin() + layer * int64_t{kSavedByLayer};
      recurrent::Operands operands = operands_of(layer, own[1], workspace);
      operands.cells = own[2].data_ptr<float>();
      recur(plan, layer, operands,
            {data_or_null(of_output), data_or_null(of_layer(of_h_n, layer)), data_or_null(of_layer(of_c_n, layer)),
             of_gates.data_ptr(), of_first.defined() ? of_first.data_ptr() : nullptr,
             g.c0.defined() ? of_layer(g.c0, layer).data_ptr() : nullptr},
            workspace);
      const at::Tensor& input = layer == 0 ? a_.input : own[-int64_t{kSavedByLayer}];
      of_output = layer > 0 || wants_input ? at::empty(input.sizes(), typed()) : at::Tensor();
      for (int64_t direction = 0; direction < directions(); ++direction) {
        if (of_output.defined()) {
          times(by_row(of_output), part(of_gates, direction), weight(layer, direction, 0), direction > 0);
        }
        if (of_first.defined()) {
          times(of_layer(g.h0, layer)[direction], of_first[direction], weight(layer, direction, 1));
        }
      }
      if (wants_weights) {
        weight_gradients(layer, of_gates, by_row(input), own[3], g.weights);
      }
    }
    g.input = std::move(of_output);
    return g;
  }

 private:
  [[nodiscard]] int64_t directions() const { return sizes_.directions(); }
  [[nodiscard]] at::TensorOptions typed() const { return a_.input.options(); }
  [[nodiscard]] at::TensorOptions floats() const { return typed().dtype(at::kFloat); }
  [[nodiscard]] Shape state_shape() const { return {sizes_.layers * directions(), sizes_.batch, sizes_.hidden}; }

  [[nodiscard]] Shape sequence_shape() const {
    Shape shape = a_.input.sizes().vec();
    shape.back() = sizes_.width();
    return shape;
  }

  [[nodiscard]] at::Tensor by_row(const at::Tensor& sequence) const {
    return sequence.view({rows_, sequence.size(-1)});
  }

  /// One direction's columns.
  [[nodiscard]] at::Tensor part(const at::Tensor& tensor, int64_t direction) const {
    const int64_t length = tensor.size(-1) / directions();
    return tensor.narrow(-1, direction * length, length);
  }

  [[nodiscard]] at::Tensor of_layer(const at::Tensor& states, int64_t layer) const {
    return states.defined() ? states.narrow(0, layer * directions(), directions()) : states;
  }

  /// `which` counts weight_ih, weight_hh and the biases.
  [[nodiscard]] size_t index_of(int64_t layer, int64_t direction, int which) const {
    return (layer * directions() + direction) * (options_.stack.bias ? 4 : 2) + which;
  }

  [[nodiscard]] const at::Tensor& weight(int64_t layer, int64_t direction, int which) const {
    return a_.weights[index_of(layer, direction, which)];
  }

  void times(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
             bool accumulates = false) const {
    multiply(result, left, right, options_.stack.accuracy, accumulates);
  }

  /// Contiguous. It may be undefined.
  [[nodiscard]] at::Tensor checked(const char* name, const at::Tensor& tensor, const Shape& shape) const {
    if (!tensor.defined()) {
      return tensor;
    }
    const at::Tensor dense = tensor.contiguous();
    Pointers(kOperation, a_.input.device(), a_.input.scalar_type()).required<void>(name, dense, shape);
    return dense;
  }

  /// Checks the remaining tensors, and makes all contiguous.
  void prepare() {
    auto tensor = a_.weights.begin();
    for (const auto& [name, shape] : weight_shapes(sizes_, options_.stack.bias)) {
      require(tensor->defined(), "lstm: ", name, " is missing");
      *tensor = checked(name.c_str(), *tensor, shape);
      ++tensor;
    }
    a_.input = a_.input.contiguous();
    a_.h0 = checked("h0", a_.h0, state_shape());
    a_.c0 = checked("c0", a_.c0, state_shape());
    a_.head_weight = checked("the head's weight", a_.head_weight, {sizes_.head, sizes_.width()});
    a_.head_bias = checked("the head's bias", a_.head_bias, {sizes_.head});
    if (!table_.empty()) {
      placed_table_ = at::empty({std::ssize(table_)}, typed().dtype(at::kInt));
      recurrent::place_table(table_, placed_table_.data_ptr<int>(), target_of(a_.input.device()),
                             queue_of(a_.input.device()).stream);
    }
  }

  void require_saved(const Tensors& saved) const {
    require(saved.size() == kSavedByLayer * sizes_.layers, "lstm: ", kSavedByLayer,
            " saved tensors a layer are needed, but ", saved.size(), " are given in all");
    const at::ScalarType dtype = a_.input.scalar_type();
    for (size_t i = 0; i < saved.size(); i += kSavedByLayer) {
      if (i + kSavedByLayer < saved.size() || a_.head_weight.defined()) {
        require_result(kOperation, "a saved output", saved[i], sequence_shape(), dtype, a_.input.device());
      }
      require_result(kOperation, "saved gates", saved[i + 1], {rows_, 4 * sizes_.width()}, at::kFloat,
                     a_.input.device());
      require_result(kOperation, "saved cells", saved[i + 2], {rows_, sizes_.width()}, at::kFloat, a_.input.device());
      require_result(kOperation, "a saved h", saved[i + 3], {rows_, sizes_.width()}, dtype, a_.input.device());
    }
  }

  /// Those that both passes have.
  [[nodiscard]] recurrent::Operands operands_of(int64_t layer, const at::Tensor& gates,
                                                const at::Tensor& workspace) const {
    const auto* table = static_cast<const int*>(data_or_null(placed_table_));
    recurrent::Operands operands{.first_rows = table,
                                 .lengths = table == nullptr ? nullptr : table + sizes_.steps,
                                 .h0 = data_or_null(of_layer(a_.h0, layer)),
                                 .c0 = data_or_null(of_layer(a_.c0, layer)),
                                 .gates = gates.data_ptr<float>(),
                                 .workspace = workspace.data_ptr()};
    for (int64_t direction = 0; direction < directions(); ++direction) {
      operands.weights[direction] = weight(layer, direction, 1).const_data_ptr();
      if (options_.stack.bias) {
        operands.biases[direction] = {weight(layer, direction, 2).const_data_ptr(),
                                      weight(layer, direction, 3).const_data_ptr()};
      }
    }
    return operands;
  }

  void recur(const recurrent::Plan& plan, int64_t layer, const recurrent::Operands& operands,
             const recurrent::Gradients& gradients, const at::Tensor& workspace) const {
    cudaStream_t stream = queue_of(workspace.device()).stream;
    if (sizes_.batch == 0) {
      return;
    }
    if (plan.path != recurrent::Path::kSteps) {
      recurrent::run(plan, operands, gradients, stream);
      return;
    }
    const auto piece = [&](const void* start, at::ScalarType dtype, bool has_gates) {
      const int64_t first = static_cast<const char*>(start) - static_cast<const char*>(operands.workspace);
      const int64_t bytes = problem_.states() * (has_gates ? 4 : 1) * static_cast<int64_t>(at::elementSize(dtype));
      return workspace.narrow(0, first, bytes).view(dtype).view({directions(), sizes_.batch, -1});
    };
    const recurrent::Exchange exchange = exchange_of(plan, operands.workspace);
    const at::Tensor sent = piece(exchange.sent, a_.input.scalar_type(), plan.is_backward);
    const at::Tensor products = piece(exchange.products, at::kFloat, !plan.is_backward);
    const at::Tensor weights =
        at::empty({directions(), 4 * sizes_.hidden, sizes_.hidden}, sent.is_cpu() ? floats() : typed());
    for (int64_t direction = 0; direction < directions(); ++direction) {
      weights[direction].copy_(weight(layer, direction, 1));
    }
    const at::Tensor factor = plan.is_backward ? weights : weights.transpose(1, 2);
    for (int64_t turn = 0; turn < sizes_.steps; ++turn) {
      if (turn > 0) {
        times(products, sent, factor);
      }
      take_step(plan, operands, gradients, turn, stream);
    }
  }

  /// Of each column.
  [[nodiscard]] static at::Tensor sums_of(const at::Tensor& matrix) {
    const kernels::ChannelSums problem{matrix.size(0), matrix.size(1), 1, require_floating(kOperation, matrix)};
    const kernels::Target target = target_of(matrix.device());
    const at::Tensor workspace = at::empty({workspace_bytes_of(problem, target)}, matrix.options().dtype(at::kByte));
    at::Tensor sums = at::empty({matrix.size(1)}, matrix.options());
    sum_channels(problem, matrix.const_data_ptr(), sums.data_ptr(), workspace.data_ptr(), target,
                 queue_of(matrix.device()).stream);
    return sums;
  }

  void weight_gradients(int64_t layer, const at::Tensor& of_gates, const at::Tensor& input, const at::Tensor& previous,
                        Tensors& gradients) const {
    const at::Tensor sums = options_.stack.bias ? sums_of(of_gates) : at::Tensor();
    for (int64_t direction = 0; direction < directions(); ++direction) {
      for (const int which : {0, 1}) {
        at::Tensor& gradient = gradients[index_of(layer, direction, which)] =
            at::empty_like(weight(layer, direction, which));
        times(gradient, part(of_gates, direction).t(), which == 0 ? input : part(previous, direction));
        if (sums.defined()) {
          // An operator's results must not share memory.
          gradients[index_of(layer, direction, 2 + which)] = part(sums, direction).clone();
        }
      }
    }
  }

  /// Returns the sequence's gradient.
  at::Tensor through_head(const at::Tensor& upstream, const at::Tensor& sequence, Arguments& gradients) const {
    require(upstream.defined(), "lstm: the output's gradient is missing");
    at::Tensor of_sequence = at::empty_like(sequence).zero_();
    times(of_sequence.select(1, -1), upstream, a_.head_weight);
    gradients.head_weight = at::empty_like(a_.head_weight);
    times(gradients.head_weight, upstream.t(), sequence.select(1, -1));
    gradients.head_bias = a_.head_bias.defined() ? sums_of(upstream) : at::Tensor();
    return of_sequence;
  }

  Arguments a_;
  const LayerOptions& options_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
  at::AutoDispatchBelowADInplaceOrView no_autograd_;
  c10::OptionalDeviceGuard device_guard_;
  kernels::lstm::Problem sizes_;
  recurrent::Problem problem_;
  int64_t rows_ = 0;
  std::vector<int> table_;
  at::Tensor placed_table_;
};

}  // namespace

bool prefers_float32_kernels(const Arguments& arguments, const LayerOptions& options) {
  const at::Tensor& x = arguments.input;
  if (!x.defined() || x.scalar_type() != at::kFloat || !options.batch_first || options.batch_sizes.defined() ||
      options.path) {
    return false;
  }
  if (x.is_cpu() || x.numel() == 0) {
    return true;
  }
  // At TF32, cuBLAS is the faster for so many rows.
  constexpr int64_t kManyRows = 2048;
  // `run` lacks the widest clusters, and would take a launch a step instead.
  return recurrent_path_of(arguments, options, false) == recurrent::Path::kCluster &&
         make_plan(arguments, options.stack).path == Path::kCluster &&
         (options.stack.accuracy == kernels::Accuracy::kFp32 || x.numel() < kManyRows * x.size(-1));
}

recurrent::Path recurrent_path_of(const Arguments& arguments, const LayerOptions& options, bool is_backward) {
  return LayerStack(arguments, options).plan(is_backward).path;
}

Tensors layers_forward(const Arguments& arguments, const LayerOptions& options, Tensors* saved) {
  return LayerStack(arguments, options).forward(saved);
}

Arguments layers_backward(const Arguments& arguments, const LayerOptions& options, const Tensors& saved,
                          const Tensors& upstream, bool wants_input, bool wants_weights) {
  return LayerStack(arguments, options).backward(saved, upstream, wants_input, wants_weights);
}

}  // namespace assay::operators::lstm
