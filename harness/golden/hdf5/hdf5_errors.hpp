#pragma once

#include <H5Cpp.h>

#include <string>

namespace assay {

/// While it lives, HDF5 prints no error stack, and the root cause of its latest error is kept instead.
class Hdf5Errors {
 public:
  Hdf5Errors();
  ~Hdf5Errors();
  Hdf5Errors(const Hdf5Errors&) = delete;
  Hdf5Errors& operator=(const Hdf5Errors&) = delete;

  [[nodiscard]] const std::string& cause() const { return *cause_; }

 private:
  H5E_auto2_t outer_handler_ = nullptr;
  void* outer_data_ = nullptr;
  /// Shared by the thread's objects, since HDF5 calls only the latest one's handler.
  std::string* cause_;
};

}  // namespace assay
