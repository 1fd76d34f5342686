#include "assay/harness/golden/raw/golden_file.hpp"

#include <cmath>
#include <cstring>
#include <iomanip>

#include "assay/harness/base/names.hpp"
#include "assay/harness/base/random.hpp"
#include "assay/harness/base/tally.hpp"
#include "assay/harness/golden/hdf5/hdf5_file.hpp"
#include "assay/harness/golden/raw/elements.hpp"
#include "assay/harness/golden/raw/golden_format.hpp"

namespace assay {
namespace {

/// The elements of a dataset as they are stored, with its checksum verified. Empty if there is no such dataset.
class Stored {
 public:
  Stored(const Hdf5File& file, const std::string& dataset, const ElementType& type) : type_(type) {
    if (!file.has(dataset)) {
      return;
    }
    const H5::DataSet stored = file.open_dataset(dataset);
    bytes_ = file.attempt(dataset, [&] {
      if (stored.getDataType().getSize() != type.bytes) {
        file.fail(concat("the file is damaged: ", dataset, " is not of the type ", type.name));
      }
      std::vector<std::byte> bytes(element_count(file.readable_shape(stored, dataset, type.bytes)) * type.bytes);
      if (!bytes.empty()) {
        stored.read(bytes.data(), stored.getDataType());
      }
      return bytes;
    });
    uint64_t checksum = 0;
    for (int64_t i = 0; i < size(); ++i) {
      uint64_t bits = 0;
      std::memcpy(&bits, &bytes_[i * type.bytes], type.bytes);
      checksum += random_bits(bits, i);
    }
    require_checksum(file, dataset, checksum);
  }

  [[nodiscard]] int64_t size() const { return static_cast<int64_t>(bytes_.size() / type_.bytes); }
  [[nodiscard]] Wide operator[](int64_t i) const { return type_.read(&bytes_[i * type_.bytes]); }
  [[nodiscard]] std::vector<std::byte> bytes() && { return std::move(bytes_); }

 private:
  const ElementType& type_;
  std::vector<std::byte> bytes_;
};

bool are_equal(Wide actual, Wide truth, const ElementType& type, Precision precision) {
  if (actual == type.round(truth) || (std::isnan(actual) && std::isnan(truth))) {
    return true;
  }
  return !type.whole_numbers && stores_halves(precision) &&
         actual == type.round(element_type(precision == Precision::kFp16 ? "float16" : "bfloat16").round(truth));
}

Precision choose_precision(const Hdf5File& file, std::optional<Precision> wanted) {
  std::vector<Precision> held;
  std::ranges::transform(read_words(file, "/", "precisions"), std::back_inserter(held), parse_precision);
  const Precision precision = wanted.value_or(held.empty() ? Precision::kFp32 : std::ranges::min(held));
  require_tolerance(held, precision);
  return precision;
}

}  // namespace

GoldenFile::GoldenFile(const std::filesystem::path& path) : file_(std::make_shared<Hdf5File>(path)) {
  require_golden(*file_);
}

std::string GoldenFile::find(const char* group, const std::string& name, std::optional<Kind> kind) const {
  const std::vector<std::string> names = read_words(*file_, group, "order");
  if (std::ranges::find(names, name) == names.end()) {
    file_->fail(concat(group, " has no '", name, "', only: ", join(names, ", ")));
  }
  std::string object = concat(group, '/', name);
  const ElementType& type = element_type(file_->text(object, "dtype"));
  require(!kind || (kind->bytes == type.bytes && kind->whole_numbers == type.whole_numbers), "'", name, "' is ",
          type.name, ", and the elements given are of another type");
  return object;
}

Shape GoldenFile::input_shape(const std::string& name) const {
  return file_->integers(find("/inputs", name, std::nullopt), "shape");
}

Shape GoldenFile::output_shape(const std::string& name) const {
  return file_->integers(find("/outputs", name, std::nullopt), "shape");
}

std::vector<std::byte> GoldenFile::input_bytes(const std::string& name, Kind kind) const {
  const std::string dataset = find("/inputs", name, kind);
  if (file_->text(dataset, "storage") == "seed") {
    file_->fail(concat("'", name, "' is stored by its seed; `assay golden export` writes the case with its values"));
  }
  return Stored(*file_, dataset, element_type(file_->text(dataset, "dtype"))).bytes();
}

Verdict GoldenFile::judge_bytes(const std::string& name, const void* values, size_t count, Kind kind,
                                std::optional<Precision> precision) const {
  const Hdf5File& file = *file_;
  const std::string group = find("/outputs", name, kind);
  const Shape shape = output_shape(name);
  require(std::cmp_equal(count, element_count(shape)), "'", name, "' has the shape ", format_shape(shape), ", but ",
          count, " elements are given");
  const Rule rule{.precision = choose_precision(file, precision),
                  .signed_normal = file.text("/", "family") == "normal",
                  .extreme = file.text("/", "family") != "normal" && file.text("/", "family") != "stock"};
  const ElementType& type = element_type(file.text(group, "dtype"));
  const std::string noise_name = group + "/noise/" + name_of(rule.precision);
  const Stored truth(file, group + "/truth", element_type(type.whole_numbers ? "int64" : "float64"));
  const Stored noise(file, noise_name, element_type("float32"));
  const Stored lenient(file, group + "/may_be_nonfinite", element_type("bool"));
  const Stored slack(file, group + "/slack/" + name_of(rule.precision), element_type("float32"));
  const Stored positions(file, group + "/positions", element_type("int64"));

  Subject subject{name, shape, type.whole_numbers, file.integer(noise_name, "exact") != 0};
  subject.traits = read_traits(file, noise_name);
  if (stores_halves(rule.precision)) {
    subject.traits.format = std::max(subject.traits.format, rule.precision);
  }
  const bool sampled = positions.size() > 0;
  const auto position_of = [&](int64_t i) { return sampled ? static_cast<int64_t>(positions[i]) : i; };
  subject.position_of = sampled ? std::function(position_of) : nullptr;
  const int64_t held = sampled ? positions.size() : element_count(shape);
  if (truth.size() != held || noise.size() != held || (lenient.size() != 0 && lenient.size() != held) ||
      (slack.size() != 0 && slack.size() != held)) {
    file.fail("the file is damaged: the datasets of " + group + " do not fit its shape");
  }

  const std::vector<std::byte> output = fetch(values, count * type.bytes);
  const auto actual_at = [&](int64_t i) {
    if (position_of(i) < 0 || std::cmp_greater_equal(position_of(i), count)) {
      file.fail("the file is damaged: a sample lies outside " + group);
    }
    return type.read(&output[position_of(i) * type.bytes]);
  };
  const Shape compared = sampled || shape.empty() ? Shape{held} : shape;
  StatisticsTally tally(compared);
  // One run along the last axis at a time, so that the values in double precision take little memory.
  Shape run_shape(compared.size(), 1);
  const int64_t length = run_shape.back() = compared.back();
  std::vector<double> actual_run(length);
  std::vector<double> truth_run(length);
  std::vector<double> noise_run(length);
  std::vector<double> slack_run(length);
  std::vector<uint8_t> lenient_run(length);
  std::vector<uint8_t> equal_run(length);
  const Comparands comparands{.bound = subject.exact ? Bound::kEquality : Bound::kNoise,
                              .actual = actual_run.data(),
                              .truth = truth_run.data(),
                              .noise = noise_run.data(),
                              .may_be_nonfinite = lenient_run.data(),
                              .equal = equal_run.data(),
                              .slack = slack_run.data()};
  for (int64_t first = 0; first < held; first += length) {
    for (int64_t i = 0; i < length; ++i) {
      const Wide actual = actual_at(first + i);
      actual_run[i] = static_cast<double>(actual);
      truth_run[i] = static_cast<double>(truth[first + i]);
      noise_run[i] = static_cast<double>(noise[first + i]);
      slack_run[i] = slack.size() > 0 ? static_cast<double>(slack[first + i]) : 0;
      lenient_run[i] = lenient.size() > 0 && lenient[first + i] != 0 ? 1 : 0;
      equal_run[i] = subject.exact && are_equal(actual, truth[first + i], type, rule.precision) ? 1 : 0;
    }
    const Box box(unravel(first, compared), run_shape);
    tally.add(box, sum_box(box, comparands));
  }
  Statistics statistics = std::move(tally).statistics();
  if (Element& worst = statistics.worst; type.whole_numbers && statistics.total.outliers > 0) {
    int64_t i = 0;
    for (size_t axis = 0; axis < compared.size(); ++axis) {
      i = i * compared[axis] + worst.index[axis];
    }
    worst.expected_digits = concat(std::fixed, std::setprecision(0), truth[i]);
    worst.actual_digits = concat(std::fixed, std::setprecision(0), actual_at(i));
  }
  return decide(statistics, subject, rule);
}

}  // namespace assay
