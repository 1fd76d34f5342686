// The harness's progress line, for Python.
#include "assay/harness/base/progress.hpp"

#include <torch/library.h>

namespace assay::bridge {
namespace {

TORCH_LIBRARY_FRAGMENT(assay_harness, library) {  // NOLINT: LibTorch's registration macro
  library.def("begin_progress", &begin_progress);
  library.def("report_progress", &report_progress);
  library.def("clear_progress", &clear_progress);
}

}  // namespace
}  // namespace assay::bridge
