// One more candidate for a built-in operator.
#include <assay/harness/spec/registry.hpp>
#include <assay/operators/max_pool3d/spec.hpp>

namespace {

void launch(assay::Call& call) {
  namespace pool = assay::operators::max_pool3d;
  pool::run(call.inputs[0].contiguous(), pool::options_of(call.params), call.outputs.front(), call.outputs.back());
}

const assay::Registration kMine("max_pool3d", [] {
  return std::vector<assay::Candidate>{{.name = "mine", .run = launch, .on_cpu = true}};
});

}  // namespace
