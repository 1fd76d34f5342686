#include "assay/harness/golden/hdf5_reader.hpp"

#include <ATen/ops/empty.h>

#include <cmath>

#include "assay/harness/golden/hdf5_types.hpp"

namespace assay {
namespace {

/// Boxes in row-major order meet each chunk of one layer many times. A cache that holds the layer unpacks it once.
H5::DSetAccPropList access_with_cache(const H5::DataSet& stored) {
  constexpr double kMaxLayerBytes = 512 << 20;
  constexpr size_t kCacheSlots = 100003;
  H5::DSetAccPropList access;
  const H5::DSetCreatPropList properties = stored.getCreatePlist();
  if (properties.getLayout() != H5D_CHUNKED || properties.getNfilters() == 0) {
    return access;
  }
  std::vector<hsize_t> shape(stored.getSpace().getSimpleExtentNdims());
  std::vector<hsize_t> chunk(shape.size());
  stored.getSpace().getSimpleExtentDims(shape.data());
  properties.getChunk(static_cast<int>(chunk.size()), chunk.data());
  double chunk_elements = 1;
  double layer_chunks = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (chunk_elements > 1) {
      layer_chunks *=
          std::ceil(static_cast<double>(shape[axis]) / static_cast<double>(std::max<hsize_t>(chunk[axis], 1)));
    }
    chunk_elements *= static_cast<double>(chunk[axis]);
  }
  const double chunk_bytes = chunk_elements * static_cast<double>(stored.getDataType().getSize());
  const double bytes = std::max(chunk_bytes, std::min(layer_chunks * chunk_bytes, kMaxLayerBytes));
  access.setChunkCache(kCacheSlots, static_cast<size_t>(bytes), H5D_CHUNK_CACHE_W0_DEFAULT);
  return access;
}

at::Tensor read_hyperslab(const H5::DataSet& stored, const Shape& origin, const Shape& extent) {
  const at::ScalarType dtype = tensor_type(stored);
  const at::Tensor values = at::empty(extent, dtype == at::kBool ? at::kByte : dtype);
  if (values.numel() > 0) {
    const std::vector<hsize_t> start(origin.begin(), origin.end());
    const std::vector<hsize_t> count(extent.begin(), extent.end());
    const H5::DataSpace space = stored.getSpace();
    if (!count.empty()) {
      space.selectHyperslab(H5S_SELECT_SET, count.data(), start.data());
    }
    stored.read(values.data_ptr(), memory_type(stored), H5::DataSpace(static_cast<int>(count.size()), count.data()),
                space);
  }
  return dtype == at::kBool ? values.ne(0) : values;
}

}  // namespace

StoredTensor Hdf5Reader::open_tensor(const std::string& dataset) const {
  return attempt(dataset, [&] {
    // A dataset's cache is set when it is opened, so the first handle must be closed by then.
    const H5::DSetAccPropList access = access_with_cache(open_dataset(dataset));
    const H5::DataSet stored = open_dataset(dataset, access);
    const at::ScalarType dtype = tensor_type(stored);
    const auto read_box = [this, stored, dataset](const Shape& origin, const Shape& extent) {
      return attempt(dataset, [&] { return read_hyperslab(stored, origin, extent); });
    };
    return StoredTensor{readable_shape(stored, dataset, c10::elementSize(dtype)), dtype, read_box};
  });
}

at::Tensor Hdf5Reader::read(const std::string& dataset) const { return open_tensor(dataset).read(); }

}  // namespace assay
