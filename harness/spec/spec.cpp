#include "assay/harness/spec/spec.hpp"

#include "assay/harness/core/names.hpp"

namespace assay {
namespace {

constexpr auto kLayouts = names_of<Layout>("layout", {
                                                         {Layout::kContiguous, "contiguous"},
                                                         {Layout::kMisaligned, "misaligned"},
                                                         {Layout::kStrided, "strided"},
                                                         {Layout::kChannelsLast, "channels_last"},
                                                     });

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

void validate(const std::string& name, const Shape& shape, std::initializer_list<int> axes) {
  require(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }), "'", name, "' cannot have the shape ",
          format_shape(shape));
  for (const int axis : axes) {
    require(axis >= kNoAxis && axis < std::ssize(shape), "'", name, "' of shape ", format_shape(shape), " has no axis ",
            axis);
  }
}

}  // namespace

std::string name_of(Layout layout) { return kLayouts.name(layout); }

Layout parse_layout(std::string_view name) { return kLayouts.parse(name); }

double Problem::tensor_bytes() const { return bytes_of(inputs) + bytes_of(outputs); }

Params Spec::complete(const Params& params) const {
  for (const Params::Entry& entry : params.entries()) {
    find_named(parameters, entry.name, name + " parameter");
  }
  Params completed;
  for (const Parameter& parameter : parameters) {
    const bool given = params.has(parameter.name);
    require(given || !parameter.fallback.empty(), name, " needs the parameter '", parameter.name,
            "': ", parameter.help);
    completed.set(parameter.name, given ? params.text(parameter.name) : parameter.fallback);
  }
  return completed;
}

Problem Spec::make_problem(const Params& params) const {
  constexpr double kMostBytes = 0x1p48;
  Problem made = problem(complete(params));
  require(made.reference != nullptr && !made.outputs.empty(), name, ": a problem needs a reference and an output");
  for (const Input& input : made.inputs) {
    validate(input.name, input.shape, {input.batch_axis, input.input_channel_axis, input.output_channel_axis});
  }
  for (const Output& output : made.outputs) {
    validate(output.name, output.shape, {output.batch_axis});
    if (const std::optional<size_t> input = output.in_place_of) {
      require(*input < made.inputs.size() && made.inputs[*input].shape == output.shape &&
                  made.inputs[*input].dtype == output.dtype,
              "'", output.name, "' overwrites input ", *input, ", which must exist and have its shape and type");
    }
  }
  require(made.tensor_bytes() <= kMostBytes, name, ": tensors of ", made.tensor_bytes(), " bytes fit no machine");
  return made;
}

std::string Spec::why_excluded(const Family& family, Precision precision, const Params& params) const {
  if (precision == Precision::kFp16 && family.needs_float32_range) {
    return "its values lie outside the range of fp16";
  }
  return exclusion ? exclusion(family, precision, complete(params)) : "";
}

const Family& Spec::family(std::string_view family_name) const { return find_named(families, family_name, "family"); }

Family& Spec::family(std::string_view family_name) { return find_named(families, family_name, "family"); }

const Candidate& Spec::candidate(std::string_view candidate_name) const {
  return find_named(candidates, candidate_name, name + " candidate");
}

}  // namespace assay
