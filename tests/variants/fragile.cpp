// An operator that copies its input, with candidates that take their process down on its middle case.
#include <unistd.h>

#include <csignal>

#include "assay/harness/spec/registry.hpp"
#include "assay/tests/variants/gpu_kernels.hpp"

namespace assay::variants::of_fragile {
namespace {

constexpr int64_t kFatalLength = 2;

Candidate fails_on_middle(const char* name, bool gpu, const std::function<void(Call&)>& disaster) {
  const auto run = [disaster](Call& call) {
    call.outputs[0].copy_(call.inputs[0]);
    if (call.inputs[0].numel() == kFatalLength) {
      disaster(call);
    }
  };
  return {.name = name, .run = run, .on_cpu = !gpu, .on_cuda = gpu, .coverage = Coverage::kOnRequest};
}

Spec make_spec() {
  const auto problem = [](const Params& params) {
    const Shape shape{params.integer("length")};
    return Problem{
        .inputs = {{.name = "x", .shape = shape}},
        .outputs = {{.name = "y", .shape = shape}},
        .reference = [](const Tensors& inputs) { return inputs; },
    };
  };
  return {
      .name = "fragile",
      .parameters = {{"length", "", "elements"}},
      .precisions = {Precision::kExact},
      .problem = problem,
      .cases = {{.name = "first", .params = "length=1"},
                {.name = "middle", .params = "length=2"},
                {.name = "last", .params = "length=3"}},
      .candidates =
          {
              {.name = "off_by_one", .run = [](Call& call) { call.outputs = {call.inputs[0] + 1}; }, .on_cpu = true},
              fails_on_middle("segfaults", false, [](Call&) { std::ignore = std::raise(SIGSEGV); }),
              fails_on_middle("exits", false, [](Call&) { std::_Exit(0); }),
              fails_on_middle("hangs", false, [](Call&) { pause(); }),
              fails_on_middle("throws", false, [](Call&) { throw std::runtime_error("out of luck"); }),
              fails_on_middle("wants_a_petabyte", false,
                              [](Call& call) { call.inputs[0].new_empty({int64_t{1} << 48}); }),
              fails_on_middle("is_killed", false, [](Call&) { std::ignore = std::raise(SIGKILL); }),
              fails_on_middle("illegal_access", true, [](Call& call) { launch_illegal_access(call.stream); }),
              fails_on_middle("hangs_on_gpu", true,
                              [](Call& call) { launch_wait(std::chrono::minutes(1), call.stream); }),
              fails_on_middle("bad_barrier", true,
                              [](Call& call) { launch_bad_barrier(call.outputs[0].data_ptr<float>(), call.stream); }),
          },
  };
}

const Registration kRegistration(make_spec);

}  // namespace
}  // namespace assay::variants::of_fragile
