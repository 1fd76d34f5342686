#include "assay/harness/golden/hdf5_reader.hpp"

#include <ATen/ops/empty.h>

#include "assay/harness/golden/hdf5_types.hpp"

namespace assay {

at::Tensor Hdf5Reader::read(const std::string& dataset) const {
  const H5::DataSet stored = open_dataset(dataset);
  return attempt(dataset, [&] {
    const at::ScalarType dtype = tensor_type(stored);
    const bool flags = dtype == at::kBool;
    const at::Tensor values =
        at::empty(readable_shape(stored, dataset, c10::elementSize(dtype)), flags ? at::kByte : dtype);
    if (values.numel() > 0) {
      stored.read(values.data_ptr(), flags ? stored.getDataType() : hdf5_type(dtype));
    }
    return flags ? values.ne(0) : values;
  });
}

}  // namespace assay
