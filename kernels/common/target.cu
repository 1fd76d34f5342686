#include <map>
#include <mutex>

#include "assay/kernels/common/error.hpp"
#include "assay/kernels/common/sm90/arch.cuh"
#include "assay/kernels/common/target.hpp"

namespace assay::kernels {
namespace {

constexpr int kProbeThreadsOnHopper = 256;
#ifdef ASSAY_HOPPER
constexpr int kProbeThreads = kProbeThreadsOnHopper;
#else
constexpr int kProbeThreads = kProbeThreadsOnHopper / 2;
#endif

/// Never launched. Its launch bounds tell which of the build's code the driver has loaded for the card.
__global__ void __launch_bounds__(kProbeThreads) probe_kernel() {}

bool runs_hopper_code() {
  cudaFuncAttributes attributes{};
  check_cuda(cudaFuncGetAttributes(&attributes, probe_kernel), "loading the kernels for this GPU");
  return attributes.maxThreadsPerBlock == kProbeThreadsOnHopper;
}

int max_cluster_size() {
  check_cuda(cudaFuncSetAttribute(probe_kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
             "allowing large clusters");
  const cudaLaunchConfig_t config{.gridDim = dim3(Target::h100().max_cluster_size),
                                  .blockDim = dim3(kProbeThreadsOnHopper)};
  int size = 0;
  check_cuda(cudaOccupancyMaxPotentialClusterSize(&size, probe_kernel, &config), "querying the GPU's cluster size");
  return size;
}

Target query(int device) {
  const auto attribute = [device](cudaDeviceAttr which) {
    int value = 0;
    check_cuda(cudaDeviceGetAttribute(&value, which, device), "querying the GPU");
    return value;
  };
  Target target{
      .architecture = 10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor),
      .multiprocessors = attribute(cudaDevAttrMultiProcessorCount),
      .shared_bytes_per_block = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
  };
  target.has_hopper_code = target.is_hopper() && runs_hopper_code();
  target.max_cluster_size = target.is_hopper() ? max_cluster_size() : 1;
  return target;
}

}  // namespace

Target Target::current_gpu() {
  int device = 0;
  check_cuda(cudaGetDevice(&device), "finding the current GPU");
  static std::mutex mutex;
  static std::map<int, Target> known;
  const std::scoped_lock lock(mutex);
  const auto found = known.find(device);
  return found != known.end() ? found->second : known.emplace(device, query(device)).first->second;
}

}  // namespace assay::kernels
