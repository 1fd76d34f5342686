#include "assay/harness/golden/golden.hpp"

#include <ATen/ops/zeros_like.h>

#include <bit>

#include "assay/harness/base/names.hpp"
#include "assay/harness/base/random.hpp"
#include "assay/harness/golden/hdf5_reader.hpp"
#include "assay/harness/golden/hdf5_writer.hpp"
#include "assay/harness/inputs/family.hpp"

namespace assay {
namespace {

std::string precision_names(const std::vector<Precision>& precisions) {
  return join(precisions, " ", [](Precision precision) { return name_of(precision); });
}

uint64_t bias_bits(const Traits& traits) { return std::bit_cast<uint64_t>(traits.bias_noise.value_or(0)); }

/// Binds the attributes that carry meaning, and the presence and checksum of each dataset, into one number.
uint64_t golden_checksum(const Golden& golden) {
  const auto tensor = [](const at::Tensor& values) {
    return values.defined() ? concat(join(values.sizes(), ","), ':', checksum(values)) : "-";
  };
  std::vector<std::string> lines{golden.operator_name, golden.case_name,    golden.params.to_string(),
                                 golden.family,        concat(golden.seed), precision_names(golden.precisions)};
  for (const GoldenInput& input : golden.inputs) {
    lines.push_back(concat(input.name, ' ', dtype_name(input.dtype), ' ', join(input.shape, ","), ' ', input.checksum));
  }
  for (const auto& [expected, noise, actual, slack, traits] : golden.outputs) {
    lines.push_back(concat(expected.name, ' ', dtype_name(expected.dtype), ' ', join(expected.shape, ","), ' ',
                           tensor(expected.truth), ' ', tensor(expected.positions), ' ',
                           tensor(expected.may_be_nonfinite)));
    for (const Precision precision : golden.precisions) {
      lines.push_back(tensor(noise.at(precision)));
    }
    for (const auto& [precision, values] : slack) {
      lines.push_back(concat(name_of(precision), ' ', tensor(values)));
    }
    for (const auto& [precision, those] : traits) {
      lines.push_back(
          concat(name_of(precision), ' ', name_of(those.format), ' ', bias_bits(those), ' ', those.is_gradient));
    }
  }
  return derive_key(0, join(lines, "\n"));
}

void write_checked(Hdf5Writer& file, const std::string& dataset, const at::Tensor& values) {
  if (values.defined()) {
    file.add_dataset(dataset, values);
    file.set_unsigned(dataset, "checksum", checksum(values));
  }
}

void write_texts(Hdf5Writer& file, const std::string& group, const std::map<std::string, std::string>& texts) {
  if (!texts.empty()) {
    file.add_group(group);
  }
  for (const auto& [name, value] : texts) {
    file.set_text(group, name, value);
  }
}

void write_input(Hdf5Writer& file, const GoldenInput& input) {
  const std::string object = "/inputs/" + input.name;
  if (input.values.defined()) {
    file.add_dataset(object, input.values);
  } else {
    file.add_group(object);
  }
  file.set_integers(object, "shape", input.shape);
  file.set_text(object, "dtype", dtype_name(input.dtype));
  file.set_unsigned(object, "checksum", input.checksum);
  file.set_text(object, "storage", input.values.defined() ? "values" : "seed");
}

void write_output(Hdf5Writer& file, const GoldenOutput& output) {
  const Expected& expected = output.expected;
  const std::string group = "/outputs/" + expected.name;
  file.add_group(group);
  file.set_integers(group, "shape", expected.shape);
  file.set_text(group, "dtype", dtype_name(expected.dtype));
  write_checked(file, group + "/truth", expected.truth);
  write_checked(file, group + "/positions", expected.positions);
  write_checked(file, group + "/may_be_nonfinite", expected.may_be_nonfinite);
  write_checked(file, group + "/actual", output.actual);
  file.add_group(group + "/noise");
  for (const auto& [precision, noise] : output.noise) {
    const std::string dataset = group + "/noise/" + name_of(precision);
    write_checked(file, dataset, noise.defined() ? noise : at::zeros_like(expected.truth, at::kFloat));
    file.set_unsigned(dataset, "exact", noise.defined() ? 0 : 1);
  }
  for (const auto& [precision, traits] : output.traits) {
    const std::string dataset = group + "/noise/" + name_of(precision);
    file.set_text(dataset, "format", name_of(traits.format));
    file.set_unsigned(dataset, "bias_noise", bias_bits(traits));
    file.set_unsigned(dataset, "is_gradient", traits.is_gradient ? 1 : 0);
  }
  if (!output.slack.empty()) {
    file.add_group(group + "/slack");
  }
  for (const auto& [precision, slack] : output.slack) {
    write_checked(file, group + "/slack/" + name_of(precision), slack);
  }
}

at::Tensor read_checked(const Hdf5Reader& file, const std::string& dataset) {
  at::Tensor values = file.read(dataset);
  require_checksum(file, dataset, checksum(values));
  return values;
}

at::Tensor read_if_present(const Hdf5Reader& file, const std::string& dataset) {
  return file.has(dataset) ? read_checked(file, dataset) : at::Tensor();
}

std::map<std::string, std::string> read_texts(const Hdf5Reader& file, const std::string& group) {
  std::map<std::string, std::string> texts;
  if (file.has(group)) {
    for (const std::string& name : file.attributes(group)) {
      texts[name] = file.text(group, name);
    }
  }
  return texts;
}

/// `parse` of a text attribute, with the file's name on any error.
template <typename Parser>
auto read_parsed(const Hdf5Reader& file, const std::string& object, const std::string& name, const Parser& parse) {
  const std::string text = file.text(object, name);
  try {
    return parse(text);
  } catch (const InvalidArgument& error) {
    file.fail(concat("the attribute '", name, "' of ", object, " is damaged: ", error.what()));
  }
}

GoldenInput read_input(const Hdf5Reader& file, const std::string& name) {
  const std::string object = "/inputs/" + name;
  GoldenInput input{
      .name = name,
      .shape = file.integers(object, "shape"),
      .dtype = read_parsed(file, object, "dtype", parse_dtype),
      .checksum = static_cast<uint64_t>(file.integer(object, "checksum")),
  };
  if (file.text(object, "storage") != "seed") {
    input.values = read_checked(file, object);
    if (input.values.sizes() != at::IntArrayRef(input.shape) || input.values.scalar_type() != input.dtype) {
      file.fail(object + " does not have the shape and type that its attributes declare");
    }
  }
  return input;
}

GoldenOutput read_output(const Hdf5Reader& file, const std::string& name, const std::vector<Precision>& precisions) {
  const std::string group = "/outputs/" + name;
  GoldenOutput output{
      .expected =
          {
              .name = name,
              .shape = file.integers(group, "shape"),
              .dtype = read_parsed(file, group, "dtype", parse_dtype),
              .truth = read_checked(file, group + "/truth"),
              .may_be_nonfinite = read_if_present(file, group + "/may_be_nonfinite"),
              .positions = read_if_present(file, group + "/positions"),
          },
      .actual = read_if_present(file, group + "/actual"),
  };
  for (const Precision precision : precisions) {
    const std::string dataset = group + "/noise/" + name_of(precision);
    const at::Tensor noise = read_checked(file, dataset);
    output.set(precision, {.noise = file.integer(dataset, "exact") != 0 ? at::Tensor() : noise,
                           .slack = read_if_present(file, group + "/slack/" + name_of(precision)),
                           .traits = read_traits(file, dataset)});
  }
  return output;
}

}  // namespace

void GoldenOutput::set(Precision precision, const Expected& at_precision) {
  noise[precision] = at_precision.noise;
  if (at_precision.slack.defined()) {
    slack[precision] = at_precision.slack;
  }
  if (stores_halves(at_precision.traits.format) || at_precision.traits.is_gradient) {
    traits[precision] = at_precision.traits;
  }
}

std::vector<Expected> Golden::expected_at(Precision precision) const {
  require_tolerance(precisions, precision);
  std::vector<Expected> all;
  for (const GoldenOutput& output : outputs) {
    all.push_back(output.expected);
    all.back().noise = output.noise.at(precision);
    all.back().slack = output.slack.contains(precision) ? output.slack.at(precision) : at::Tensor();
    all.back().traits = output.traits.contains(precision) ? output.traits.at(precision) : Traits{};
  }
  return all;
}

int Golden::format_version() const {
  const auto is_plain = [](const GoldenOutput& output) { return output.slack.empty() && output.traits.empty(); };
  return std::ranges::all_of(outputs, is_plain) ? 1 : kGoldenFormatVersion;
}

Rule Golden::rule_at(Precision precision) const {
  return {.precision = precision, .signed_normal = family == kNormalFamily, .extreme = is_extreme(family)};
}

Golden read_golden(const Hdf5Reader& file) {
  require_golden(file);
  Golden golden{
      .operator_name = file.text("/", "operator"),
      .case_name = file.text("/", "case"),
      .params = read_parsed(file, "/", "parameters", [](const std::string& text) { return Params(text); }),
      .family = file.text("/", "family"),
      .seed = static_cast<uint64_t>(file.integer("/", "seed")),
      .precisions = read_parsed(file, "/", "precisions",
                                [&file](const std::string& /*text*/) {
                                  std::vector<Precision> precisions;
                                  std::ranges::transform(read_words(file, "/", "precisions"),
                                                         std::back_inserter(precisions), parse_precision);
                                  return precisions;
                                }),
      .failure = read_texts(file, "/failure"),
      .provenance = read_texts(file, "/provenance"),
  };
  for (const std::string& name : read_words(file, "/inputs", "order")) {
    golden.inputs.push_back(read_input(file, name));
  }
  for (const std::string& name : read_words(file, "/outputs", "order")) {
    golden.outputs.push_back(read_output(file, name, golden.precisions));
  }
  if (golden_checksum(golden) != static_cast<uint64_t>(file.integer("/", "checksum"))) {
    file.fail("its contents do not match its checksum: the file was changed after it was written");
  }
  return golden;
}

Golden read_golden(const std::filesystem::path& path, int64_t byte_limit) {
  return read_golden(Hdf5Reader(path, byte_limit));
}

void write_golden(const Golden& golden, const std::filesystem::path& path) {
  Hdf5Writer file;
  file.set_text("/", "format", kGoldenFormat);
  file.set_unsigned("/", "format_version", golden.format_version());
  file.set_text("/", "operator", golden.operator_name);
  file.set_text("/", "case", golden.case_name);
  file.set_text("/", "parameters", golden.params.to_string());
  file.set_text("/", "family", golden.family);
  file.set_unsigned("/", "seed", golden.seed);
  file.set_text("/", "precisions", precision_names(golden.precisions));
  file.set_unsigned("/", "checksum", golden_checksum(golden));

  file.add_group("/inputs");
  file.set_text("/inputs", "order", join(golden.inputs, " ", &GoldenInput::name));
  for (const GoldenInput& input : golden.inputs) {
    write_input(file, input);
  }
  file.add_group("/outputs");
  file.set_text("/outputs", "order",
                join(golden.outputs, " ", [](const GoldenOutput& output) { return output.expected.name; }));
  for (const GoldenOutput& output : golden.outputs) {
    write_output(file, output);
  }
  write_texts(file, "/failure", golden.failure);
  write_texts(file, "/provenance", golden.provenance);
  file.save(path);
}

}  // namespace assay
