// Keeps LibTorch's switches for Python, and gives a reference its casts.
#include "assay/harness/core/switches.hpp"

#include <torch/library.h>

#include "assay/harness/verdict/shake.hpp"
#include "assay/python/bridge/kept.hpp"

namespace assay::bridge {
namespace {

int64_t save_switches() { return Kept<SavedSwitches>::add(std::make_shared<SavedSwitches>()); }

void apply_switches(int64_t handle) { Kept<SavedSwitches>::at(handle)->restore(); }

at::Tensor cast_to(const at::Tensor& tensor, at::ScalarType dtype) {
  return cast_down(tensor, dtype == at::kHalf ? Precision::kFp16 : Precision::kBf16);
}

TORCH_LIBRARY_FRAGMENT(assay_harness, library) {  // NOLINT: LibTorch's registration macro
  library.def("save_switches", &save_switches);
  library.def("apply_switches", &apply_switches);
  library.def("restore_switches", &Kept<SavedSwitches>::release);
  library.def("cast_down", &cast_to);
}

}  // namespace
}  // namespace assay::bridge
