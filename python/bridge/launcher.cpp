#include "assay/python/bridge/launcher.hpp"

#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "assay/harness/checks/outcome_json.hpp"
#include "assay/python/bridge/callback.hpp"

namespace assay::bridge {
namespace {

using Json = nlohmann::json;

/// That of the launch which this thread is in.
thread_local const Acceptor* current_acceptor = nullptr;

bool is_acceptable(const Tensors& outputs) {
  require(current_acceptor != nullptr, "no launch is under way");
  return (*current_acceptor)(outputs);
}

TORCH_LIBRARY_FRAGMENT(assay_harness, library) {  // NOLINT: LibTorch's registration macro
  library.def("is_acceptable", &is_acceptable);
}

}  // namespace

Launcher python_launcher(int64_t handle) {
  return [handle](const Acceptor& acceptable) {
    const auto restore =
        c10::make_scope_exit([outer = std::exchange(current_acceptor, &acceptable)] { current_acceptor = outer; });
    const auto [failed, outputs] = ask_python(handle, "");
    GuardedRun run;
    for (const std::optional<at::Tensor> output : outputs) {
      run.outputs.push_back(output.value_or(at::Tensor()));
    }
    for (const Json& guard : Json::parse(failed)) {
      run.guards.push_back({guard.at(0), GuardState::kFailed, guard.at(1)});
    }
    return run;
  };
}

std::string text_of(const Outcome& outcome) {
  return Json(outcome).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace assay::bridge
