#include "assay/kernels/common/target.hpp"

#include "assay/kernels/common/error.hpp"

namespace assay::kernels {

Target Target::current_gpu() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "finding the current GPU");
  const auto attribute = [device](cudaDeviceAttr which) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, which, device), "querying the GPU");
    return value;
  };
  return {
      .architecture = 10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor),
      .multiprocessors = attribute(cudaDevAttrMultiProcessorCount),
      .shared_bytes_per_block = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
  };
}

}  // namespace assay::kernels
