#include "assay/harness/golden/hdf5_types.hpp"

#include "assay/harness/core/tensors.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

H5::DataType sixteen_bit_float(size_t exponent_bits) {
  const size_t fraction_bits = 15 - exponent_bits;
  H5::FloatType type;
  type.copy(H5::PredType::NATIVE_FLOAT);
  type.setFields(15, fraction_bits, exponent_bits, 0, fraction_bits);
  type.setSize(2);
  type.setEbias((size_t{1} << (exponent_bits - 1)) - 1);
  return type;
}

H5::DataType boolean() {
  H5::EnumType type{H5::IntType(H5::PredType::NATIVE_INT8)};
  int8_t value = 0;
  type.insert("FALSE", &value);
  value = 1;
  type.insert("TRUE", &value);
  return type;
}

at::ScalarType integer_type(size_t bytes, bool is_signed) {
  if (bytes == 1) {
    return is_signed ? at::kChar : at::kByte;
  }
  if (bytes == 2) {
    return is_signed ? at::kShort : at::kUInt16;
  }
  if (bytes <= 4) {
    return is_signed ? at::kInt : at::kUInt32;
  }
  return is_signed ? at::kLong : at::kUInt64;
}

at::ScalarType floating_type(const H5::FloatType& type) {
  if (type.getSize() > 2) {
    return type.getSize() <= 4 ? at::kFloat : at::kDouble;
  }
  size_t unused = 0;
  size_t exponent_bits = 0;
  type.getFields(unused, unused, exponent_bits, unused, unused);
  return exponent_bits > 5 ? at::kBFloat16 : at::kHalf;
}

}  // namespace

H5::DataType hdf5_type(at::ScalarType dtype) {
  switch (dtype) {
    case at::kDouble:
      return H5::PredType::NATIVE_DOUBLE;
    case at::kFloat:
      return H5::PredType::NATIVE_FLOAT;
    case at::kHalf:
      return sixteen_bit_float(5);
    case at::kBFloat16:
      return sixteen_bit_float(8);
    case at::kLong:
      return H5::PredType::NATIVE_INT64;
    case at::kInt:
      return H5::PredType::NATIVE_INT32;
    case at::kShort:
      return H5::PredType::NATIVE_INT16;
    case at::kChar:
      return H5::PredType::NATIVE_INT8;
    case at::kUInt64:
      return H5::PredType::NATIVE_UINT64;
    case at::kUInt32:
      return H5::PredType::NATIVE_UINT32;
    case at::kUInt16:
      return H5::PredType::NATIVE_UINT16;
    case at::kByte:
      return H5::PredType::NATIVE_UINT8;
    case at::kBool:
      return boolean();
    default:
      throw InvalidArgument("tensors of type " + dtype_name(dtype) + " cannot be stored");
  }
}

at::ScalarType tensor_type(const H5::AbstractDs& stored) {
  switch (stored.getTypeClass()) {
    case H5T_FLOAT:
      return floating_type(stored.getFloatType());
    case H5T_INTEGER:
      return integer_type(stored.getIntType().getSize(), stored.getIntType().getSign() != H5T_SGN_NONE);
    case H5T_ENUM:
      return stored.getEnumType().getNmembers() == 2 && stored.getEnumType().getSize() == 1 ? at::kBool : at::kLong;
    case H5T_COMPOUND:
      return stored.getCompType().getMemberFloatType(0).getSize() <= 4 ? at::kComplexFloat : at::kComplexDouble;
    default:
      return at::kBool;
  }
}

H5::DataType memory_type(const H5::AbstractDs& stored) {
  const at::ScalarType dtype = tensor_type(stored);
  if (!at::isComplexType(dtype)) {
    return dtype == at::kBool ? stored.getDataType() : hdf5_type(dtype);
  }
  // HDF5 matches the members of compounds by their names.
  const H5::DataType part = hdf5_type(c10::toRealValueType(dtype));
  const H5::CompType pair(2 * part.getSize());
  for (unsigned i = 0; i < 2; ++i) {
    pair.insertMember(stored.getCompType().getMemberName(i), i * part.getSize(), part);
  }
  return pair;
}

}  // namespace assay
