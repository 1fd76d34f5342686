// What every reader of goldens shares. It needs no LibTorch.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "assay/harness/base/rules.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {

inline constexpr const char* kGoldenFormat = "assay-golden";
/// Version 2 adds slack and traits. A golden that needs neither is still written as version 1.
inline constexpr int kGoldenFormatVersion = 2;

/// A later release wrote the file.
class NewerFormat : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

class Hdf5File;

/// Whether the file says that it is a golden.
bool is_golden(const Hdf5File& file);

/// Throws unless it is a golden of a version that this release reads.
void require_golden(const Hdf5File& file);

/// Throws unless the dataset's checksum attribute is `checksum`.
void require_checksum(const Hdf5File& file, const std::string& dataset, uint64_t checksum);

/// Those of the noise `dataset`. Version 1 has none.
Traits read_traits(const Hdf5File& file, const std::string& dataset);

/// The words of a text attribute.
std::vector<std::string> read_words(const Hdf5File& file, const std::string& object, const std::string& name);

/// Throws unless a golden that holds noise for `held` can judge at `precision`.
void require_tolerance(const std::vector<Precision>& held, Precision precision);

}  // namespace assay
