// The element types of HDF5 and LibTorch.
#pragma once

#include <H5Cpp.h>
#include <c10/core/ScalarType.h>

namespace assay {

/// The HDF5 type that has the memory layout of `dtype`. Booleans are h5py's enumeration.
H5::DataType hdf5_type(at::ScalarType dtype);

/// The tensor type that holds stored numbers or booleans without loss.
at::ScalarType tensor_type(const H5::AbstractDs& stored);

/// The type to read into a tensor of `tensor_type(stored)`. Booleans arrive as the bytes that are stored.
H5::DataType memory_type(const H5::AbstractDs& stored);

}  // namespace assay
