#include "assay/harness/core/provenance.hpp"

#include <ATen/detail/CUDAHooksInterface.h>
#include <dlfcn.h>
#include <torch/version.h>

#include "assay/harness/core/gpu_monitor.hpp"
#include "assay/harness/core/project_commit.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

std::string cuda_version(int number) { return concat(number / 1000, '.', number % 1000 / 10); }

constinit const char* project_commit = nullptr;

}  // namespace

void set_project_commit(const char* commit) { project_commit = commit; }

std::map<std::string, std::string> provenance(c10::DeviceType device) {
  const BuildInfo build = build_info();
  std::map<std::string, std::string> facts{
      {"assay_version", build.version},
      {"commit", build.commit},
      {"torch_version", TORCH_VERSION},
      {"device", device == c10::kCUDA ? "cuda" : "cpu"},
  };
  if (project_commit != nullptr) {
    facts["commit"] = project_commit;
    facts["assay_commit"] = build.commit;
  }
  if (device == c10::kCUDA) {
    int index = 0;
    cudaDeviceProp properties{};
    check_cuda(cudaGetDevice(&index), "finding the current GPU");
    check_cuda(cudaGetDeviceProperties(&properties, index), "querying the GPU");
    facts["card"] = properties.name;
    facts["compute_capability"] = concat(properties.major, '.', properties.minor);
    facts["cuda_version"] = cuda_version(CUDART_VERSION);
    facts["driver_version"] = driver_release();
    const auto& hooks = at::detail::getCUDAHooks();
    const long cudnn = hooks.hasCuDNN() ? hooks.versionCuDNN() : 0;
    facts["cudnn_version"] = concat(cudnn / 10000, '.', cudnn % 10000 / 100, '.', cudnn % 100);
  }
  return facts;
}

std::filesystem::path program_folder() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

std::filesystem::path library_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&cuda_version), &library);
  return std::filesystem::canonical(library.dli_fname).parent_path();
}

}  // namespace assay
