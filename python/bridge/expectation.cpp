// The truth and noise of one set of inputs, kept for several launches. See assay/checking/expectation.py.
#include <torch/library.h>

#include "assay/harness/core/provenance.hpp"
#include "assay/harness/golden/golden.hpp"
#include "assay/harness/inputs/family.hpp"
#include "assay/harness/verdict/truth.hpp"
#include "assay/python/bridge/callback.hpp"
#include "assay/python/bridge/description.hpp"
#include "assay/python/bridge/kept.hpp"
#include "assay/python/bridge/launcher.hpp"

namespace assay::bridge {
namespace {

constexpr const char* kPythonOperator = "python";

struct Expectation {
  /// Without a reference if it comes from a golden.
  Problem problem;
  Tensors inputs;
  Precision precision;
  std::string family;
  std::vector<Expected> expected;
  bool is_thorough = false;

  void look_again() {
    if (!std::exchange(is_thorough, true)) {
      expected.clear();
      expected = compute_expected(problem, inputs, precision, /*integral=*/false, Effort::kThorough);
    }
  }
};

using Expectations = Kept<Expectation>;

int64_t open_expectation(const std::string& text, int64_t reference, const Tensors& inputs,
                         const std::string& precision, const std::string& family) {
  Expectation made{parse_problem(text, python_function(reference)), inputs, parse_precision(precision), family};
  made.expected = compute_expected(made.problem, inputs, made.precision);
  return Expectations::add(std::make_shared<Expectation>(std::move(made)));
}

/// For each output: its truth, and the error that its elements are allowed unless they must be equal.
OptionalTensors expected_tensors(int64_t handle, bool with_allowance) {
  OptionalTensors flat;
  for (const Expected& output : Expectations::at(handle)->expected) {
    flat.push_back(output.truth);
    at::Tensor allowed = with_allowance && output.noise.defined() ? output.noise * kMargin : at::Tensor();
    if (with_allowance && output.slack.defined()) {
      allowed = allowed.defined() ? output.slack.where(output.slack.gt(0), allowed) : output.slack;
    }
    flat.push_back(allowed.defined() ? std::optional(allowed) : std::nullopt);
  }
  return flat;
}

std::string check_expectation(int64_t handle, int64_t launch, std::optional<int64_t> own_result, bool diagnose) {
  const std::shared_ptr<Expectation> held = Expectations::at(handle);
  const bool has_reference = held->problem.reference != nullptr;
  PipelineRequest request{
      .expected_at =
          [&](Precision precision) {
            return precision == held->precision ? held->expected
                                                : compute_expected(held->problem, held->inputs, precision);
          },
      .launch = python_launcher(launch),
      .rule = {.precision = held->precision,
               .signed_normal = held->family == kNormalFamily,
               .extreme = is_extreme(held->family)},
      .diagnose = diagnose && has_reference,
      .compare_on = held->inputs.at(0).device(),
  };
  if (own_result) {
    request.reference_outputs = [&] { return python_function(*own_result)({}); };
  }
  if (has_reference && !held->is_thorough) {
    request.second_look = [&](Precision /*precision*/) {
      held->look_again();
      return held->expected;
    };
  }
  return text_of(run_pipeline(request));
}

/// A golden lists its tensors' names with spaces between them, and uses them in paths.
std::string stored_name(std::string name) {
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isspace(letter) != 0 || letter == '/'; }, '_');
  return name;
}

template <typename Described>
std::string stored_signature(const Described& tensor) {
  return concat(stored_name(tensor.name), ' ', dtype_name(tensor.dtype), format_shape(tensor.shape));
}

/// There is no reference for a second look later, so the golden gets its noise from one now.
void save_expectation(int64_t handle, const std::string& path, int64_t seed) {
  const std::shared_ptr<Expectation> held = Expectations::at(handle);
  held->look_again();
  Golden golden{.operator_name = kPythonOperator,
                .family = held->family,
                .seed = static_cast<uint64_t>(seed),
                .precisions = {held->precision},
                .provenance = provenance(held->inputs.at(0).device().type())};
  // The reference is the user's, so this is not the commit that it came from.
  golden.provenance["assay_commit"] = golden.provenance.extract("commit").mapped();
  const auto on_host = [](const at::Tensor& tensor) { return tensor.defined() ? tensor.cpu().contiguous() : tensor; };
  for (size_t i = 0; i < held->inputs.size(); ++i) {
    const Input& input = held->problem.inputs[i];
    // HDF5 has no type for float8.
    const bool as_bits = c10::isFloat8Type(input.dtype);
    const at::Tensor values = on_host(as_bits ? bits_of(held->inputs[i]) : held->inputs[i]);
    golden.inputs.push_back({stored_name(input.name), input.shape, values.scalar_type(), checksum(values), values});
  }
  for (const Expected& output : held->expected) {
    golden.outputs.push_back({.expected = {.name = stored_name(output.name),
                                           .shape = output.shape,
                                           .dtype = output.dtype,
                                           .truth = on_host(output.truth),
                                           .may_be_nonfinite = on_host(output.may_be_nonfinite)}});
    golden.outputs.back().set(
        held->precision, {.noise = on_host(output.noise), .slack = on_host(output.slack), .traits = output.traits});
  }
  write_golden(golden, path);
}

/// The handle, the inputs and the precision; or -1 and how the file differs from the problem.
std::tuple<int64_t, Tensors, std::string> load_expectation(const std::string& text, const std::string& path,
                                                           at::Device device) {
  Golden golden = read_golden(path);
  require(golden.operator_name == kPythonOperator, path, " is a golden of the operator ", golden.operator_name,
          ", not of a Python function");
  Expectation made{.problem = parse_problem(text), .precision = golden.precisions.at(0), .family = golden.family};
  made.problem.reference = nullptr;
  made.expected = golden.expected_at(made.precision);
  for (size_t i = 0; i < golden.inputs.size(); ++i) {
    GoldenInput& input = golden.inputs[i];
    if (i < made.problem.inputs.size() && c10::isFloat8Type(made.problem.inputs[i].dtype) && input.dtype == at::kByte) {
      input.dtype = made.problem.inputs[i].dtype;
    }
    made.inputs.push_back(input.values.view(input.dtype).to(device));
  }
  const std::string held = concat(join(golden.inputs, ", ", stored_signature<GoldenInput>), " -> ",
                                  join(made.expected, ", ", stored_signature<Expected>));
  const std::string wanted = concat(join(made.problem.inputs, ", ", stored_signature<Input>), " -> ",
                                    join(made.problem.outputs, ", ", stored_signature<Output>));
  if (held != wanted) {
    return {-1, {}, concat("its tensors are ", held, ", not ", wanted)};
  }
  for (size_t i = 0; i < made.expected.size(); ++i) {
    made.expected[i].name = made.problem.outputs[i].name;
  }
  const auto kept = std::make_shared<Expectation>(std::move(made));
  return {Expectations::add(kept), kept->inputs, name_of(kept->precision)};
}

TORCH_LIBRARY_FRAGMENT(assay_harness, library) {  // NOLINT: LibTorch's registration macro
  library.def("open_expectation", &open_expectation);
  library.def("close_expectation", &Expectations::release);
  library.def("expected_tensors", &expected_tensors);
  library.def("check_expectation", &check_expectation);
  library.def("save_expectation", &save_expectation);
  library.def("load_expectation", &load_expectation);
}

}  // namespace
}  // namespace assay::bridge
