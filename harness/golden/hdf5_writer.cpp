#include "assay/harness/golden/hdf5_writer.hpp"

#include <atomic>

#include "assay/harness/base/atomic_write.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

constexpr size_t kGrowthBytes = size_t{1} << 20;
/// Below the first a chunk index outweighs the gain. Above the second, compression takes too long to be worth it.
constexpr size_t kLeastCompressedBytes = size_t{4} << 10;
constexpr size_t kMaxCompressedBytes = size_t{32} << 20;

H5::H5File create_in_memory() {
  static std::atomic<int> files = 0;
  const H5::FileAccPropList access;
  access.setCore(kGrowthBytes, /*backing_store=*/false);
  // The 1.8 format is the oldest with checksums on its metadata, and has no "open for writing" flag to leave behind.
  access.setLibverBounds(H5F_LIBVER_V18, H5F_LIBVER_V18);
  return {concat("assay-in-memory-", files++), H5F_ACC_TRUNC, H5::FileCreatPropList::DEFAULT, access};
}

}  // namespace

template <typename Action>
auto Hdf5Writer::attempt(const Action& action) const {
  try {
    return action();
  } catch (const H5::Exception& exception) {
    throw InvalidArgument("cannot build the HDF5 file: " +
                          (errors_.cause().empty() ? exception.getDetailMsg() : errors_.cause()));
  }
}

Hdf5Writer::Hdf5Writer() : file_(attempt(create_in_memory)) {}

void Hdf5Writer::add_group(const std::string& group) {
  attempt([&] { file_.createGroup(group); });
}

void Hdf5Writer::add_dataset(const std::string& dataset, const at::Tensor& values) {
  const at::Tensor host = values.cpu().contiguous();
  attempt([&] {
    const std::vector<hsize_t> extents(host.sizes().begin(), host.sizes().end());
    const auto rank = static_cast<int>(extents.size());
    const H5::DSetCreatPropList properties;
    if (host.nbytes() >= kLeastCompressedBytes && host.nbytes() <= kMaxCompressedBytes) {
      properties.setChunk(rank, extents.data());
      properties.setShuffle();
      properties.setDeflate(6);
    }
    const H5::DataType type = hdf5_type(host.scalar_type());
    const H5::DataSet stored = file_.createDataSet(dataset, type, H5::DataSpace(rank, extents.data()), properties);
    if (host.numel() > 0) {
      stored.write(host.const_data_ptr(), type);
    }
  });
}

void Hdf5Writer::set(const std::string& object, const std::string& name, const H5::DataType& type,
                     const H5::DataSpace& space, const void* value) {
  attempt([&] {
    const H5::Attribute attribute = object != "/" && file_.childObjType(object) == H5O_TYPE_DATASET
                                        ? file_.openDataSet(object).createAttribute(name, type, space)
                                        : file_.openGroup(object).createAttribute(name, type, space);
    if (space.getSimpleExtentNpoints() > 0) {
      attribute.write(type, value);
    }
  });
}

void Hdf5Writer::set_text(const std::string& object, const std::string& name, const std::string& value) {
  // Of fixed length: other strings lie in a heap without a checksum, and HDF5 1.10 crashes on a flipped bit there.
  const H5::StrType type(H5::PredType::C_S1, value.size() + 1);
  type.setCset(H5T_CSET_UTF8);
  set(object, name, type, H5::DataSpace(), value.c_str());
}

void Hdf5Writer::set_integers(const std::string& object, const std::string& name, const std::vector<int64_t>& values) {
  const hsize_t count = values.size();
  set(object, name, H5::PredType::NATIVE_INT64, H5::DataSpace(1, &count), values.data());
}

void Hdf5Writer::set_unsigned(const std::string& object, const std::string& name, uint64_t value) {
  set(object, name, H5::PredType::NATIVE_UINT64, H5::DataSpace(), &value);
}

void Hdf5Writer::save(const std::filesystem::path& path) {
  write_atomically(path, attempt([this] {
                     file_.flush(H5F_SCOPE_GLOBAL);
                     const ssize_t size = H5Fget_file_image(file_.getId(), nullptr, 0);
                     require(size > 0, "cannot build the HDF5 file: ", errors_.cause());
                     // The in-memory driver's handle points at its buffer's address. Using it spares a copy of
                     // gigabytes.
                     void* handle = nullptr;
                     file_.getVFDHandle(&handle);
                     return std::span<const std::byte>(*static_cast<std::byte**>(handle), size);
                   }));
}

}  // namespace assay
