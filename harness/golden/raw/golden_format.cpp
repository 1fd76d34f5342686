#include "assay/harness/golden/raw/golden_format.hpp"

#include <bit>
#include <iterator>

#include "assay/harness/base/names.hpp"
#include "assay/harness/golden/hdf5/hdf5_file.hpp"

namespace assay {

bool is_golden(const Hdf5File& file) {
  // Other programs have a "format" attribute too, and not always a string.
  return file.has_attribute("/", "format") && file.is_text("/", "format") && file.text("/", "format") == kGoldenFormat;
}

void require_golden(const Hdf5File& file) {
  if (!is_golden(file)) {
    file.fail("an HDF5 file, but not an Assay golden");
  }
  const int64_t version = file.integer("/", "format_version");
  if (version > kGoldenFormatVersion) {
    throw NewerFormat(concat(file.path().string(), ": golden format version ", version, " is newer than version ",
                             kGoldenFormatVersion, ", which this Assay reads; upgrade Assay"));
  }
  if (version < 1) {
    file.fail(concat("the file is damaged: there is no golden format version ", version));
  }
}

void require_checksum(const Hdf5File& file, const std::string& dataset, uint64_t checksum) {
  const auto stored = static_cast<uint64_t>(file.integer(dataset, "checksum"));
  if (checksum != stored) {
    file.fail(dataset + " does not match its checksum: the file was changed after it was written");
  }
}

Traits read_traits(const Hdf5File& file, const std::string& dataset) {
  if (!file.has_attribute(dataset, "format")) {
    return {};
  }
  return {.format = parse_precision(file.text(dataset, "format")),
          .bias_noise = std::bit_cast<double>(file.integer(dataset, "bias_noise")),
          .is_gradient = file.integer(dataset, "is_gradient") != 0};
}

std::vector<std::string> read_words(const Hdf5File& file, const std::string& object, const std::string& name) {
  std::istringstream stream(file.text(object, name));
  return {std::istream_iterator<std::string>(stream), {}};
}

void require_tolerance(const std::vector<Precision>& held, Precision precision) {
  require(std::ranges::find(held, precision) != held.end(), "the golden holds no tolerance for ", name_of(precision),
          ", only for: ", join(held, " ", [](Precision other) { return name_of(other); }));
}

}  // namespace assay
