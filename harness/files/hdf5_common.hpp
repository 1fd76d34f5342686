// What reading and writing HDF5 share: element types, and errors in one line.
#pragma once

#include <H5Cpp.h>
#include <c10/core/ScalarType.h>

#include <optional>
#include <string>

namespace assay {

/// The HDF5 type that has the memory layout of `dtype`. Booleans are h5py's enumeration.
H5::DataType hdf5_type(at::ScalarType dtype);

/// The tensor type that holds a stored type without loss, or nothing if it is not a real number or a boolean.
std::optional<at::ScalarType> tensor_type(const H5::AbstractDs& stored);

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
