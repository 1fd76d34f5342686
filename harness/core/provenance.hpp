// What produced a result: this build, its libraries and the device.
#pragma once

#include <c10/core/DeviceType.h>

#include <filesystem>
#include <map>
#include <string>

namespace assay {

struct BuildInfo {
  const char* version;
  const char* commit;
  const char* kernels_hash;  ///< SHA-256 over the names and contents of the files in kernels/.
};

/// Defined in a file that the build writes.
BuildInfo build_info();

/// For each built-in operator, the SHA-256 over the files of kernels/ and operators/ that it is compiled from. Defined
/// in the same file.
std::map<std::string, std::string> operator_source_hashes();

/// Versions of Assay and its libraries, and the card and driver if `device` is CUDA.
std::map<std::string, std::string> provenance(c10::DeviceType device);

/// The folder that holds the running program.
std::filesystem::path program_folder();

/// The folder that holds the harness's library.
std::filesystem::path library_folder();

}  // namespace assay
