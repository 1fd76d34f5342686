#include "assay/harness/golden/hdf5/hdf5_errors.hpp"

#include <algorithm>

namespace assay {
namespace {

herr_t keep_root_cause(hid_t stack, void* cause) {
  const auto visit = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) {
      std::string& line = *static_cast<std::string*>(text) = error->desc;
      std::ranges::replace(line, '\n', ' ');
    }
    return 0;
  };
  return H5Ewalk2(stack, H5E_WALK_UPWARD, visit, cause);
}

}  // namespace

Hdf5Errors::Hdf5Errors() {
  thread_local std::string latest_cause;
  latest_cause.clear();
  cause_ = &latest_cause;
  H5Eget_auto2(H5E_DEFAULT, &outer_handler_, &outer_data_);
  H5Eset_auto2(H5E_DEFAULT, keep_root_cause, cause_);
}

Hdf5Errors::~Hdf5Errors() { H5Eset_auto2(H5E_DEFAULT, outer_handler_, outer_data_); }

}  // namespace assay
