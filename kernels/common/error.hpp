#pragma once

#include <cuda_runtime_api.h>

#include <sstream>
#include <stdexcept>
#include <string>

namespace assay {

/// The caller's mistake: a bad parameter, option or file. Programs exit with code 2.
class InvalidArgument : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// A call to the CUDA runtime failed.
class CudaError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The parts, printed one after the other.
template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// Throws InvalidArgument with the given message unless `condition` holds.
template <typename... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) {
    throw InvalidArgument(concat(message...));
  }
}

inline void check_cuda(cudaError_t status, const char* action) {
  if (status != cudaSuccess) {
    cudaGetLastError();  // Reported here, so the next launch must not inherit it.
    throw CudaError(concat(action, ": ", cudaGetErrorString(status)));
  }
}

}  // namespace assay
