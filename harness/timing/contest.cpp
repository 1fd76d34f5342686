#include "assay/harness/timing/contest.hpp"

#include <ATen/Context.h>
#include <c10/core/GradMode.h>

#include "assay/harness/core/device.hpp"
#include "assay/harness/core/progress.hpp"
#include "assay/harness/guards/rig.hpp"
#include "assay/harness/inputs/generate.hpp"
#include "assay/harness/verdict/truth.hpp"

namespace assay {
namespace {

/// Lets LibTorch use TF32 exactly where the precision allows it.
class Tf32Scope {
 public:
  explicit Tf32Scope(Precision precision) { allow(precision >= Precision::kTf32, precision >= Precision::kTf32); }
  ~Tf32Scope() { allow(cublas_, cudnn_); }
  Tf32Scope(const Tf32Scope&) = delete;
  Tf32Scope& operator=(const Tf32Scope&) = delete;

 private:
  static void allow(bool cublas, bool cudnn) {
    at::globalContext().setAllowTF32CuBLAS(cublas);
    at::globalContext().setAllowTF32CuDNN(cudnn);
  }

  bool cublas_ = at::globalContext().allowTF32CuBLAS();
  bool cudnn_ = at::globalContext().allowTF32CuDNN();
};

bool is_timed(const Candidate& candidate, at::DeviceType device) {
  return candidate.coverage == Coverage::kAllCases && candidate.runs_on(device);
}

std::vector<Baseline> baselines_of(const Spec& spec, at::DeviceType device) {
  const auto prepare_eager = [&spec](const Params& params, const Tensors& inputs) -> std::function<Tensors()> {
    return [reference = spec.make_problem(params).reference, inputs] { return reference(inputs); };
  };
  std::vector<Baseline> baselines{{.name = kEager, .prepare = prepare_eager, .on_cpu = true}};
  std::ranges::copy_if(spec.baselines, std::back_inserter(baselines),
                       [device](const Baseline& baseline) { return device == at::kCUDA || baseline.on_cpu; });
  return baselines;
}

/// An implementation that is ready to be timed.
struct Entrant {
  Timing timing;
  std::function<void()> poison;
  std::function<Tensors()> launch;
  Tensors outputs;
};

/// One that throws, here or on a first launch, is reported and left out.
Entrant enter(Timing timing, at::Device device, const std::function<void(Entrant&)>& prepare) {
  Entrant entrant{.timing = std::move(timing)};
  try {
    prepare(entrant);
    entrant.launch();
    synchronize(device);
  } catch (const std::exception& error) {
    const std::string message = error.what();
    entrant.timing.error = message.substr(0, message.find('\n'));
  }
  return entrant;
}

}  // namespace

std::vector<std::string> implementations_of(const Spec& spec, at::DeviceType device) {
  std::vector<std::string> names;
  for (const Candidate& candidate : spec.candidates) {
    if (is_timed(candidate, device)) {
      names.push_back(candidate.name);
    }
  }
  std::ranges::transform(baselines_of(spec, device), std::back_inserter(names), &Baseline::name);
  return names;
}

std::vector<Timing> run_contest(const Spec& spec, const Case& item, Precision precision, at::Device device,
                                const Sampling& sampling) {
  const WorkStreamScope scope(device);
  const c10::NoGradGuard no_grad;
  const Params params = spec.complete(item.params);
  const Problem problem = spec.make_problem(params);
  report_progress("generating inputs");
  const Tensors inputs = generate_inputs(problem, spec.family(kStockFamily), /*seed=*/0, device);
  const std::vector<Expected> expected = compute_expected(problem, inputs, precision);

  const Tf32Scope tf32(precision);
  std::vector<Entrant> entrants;
  for (const Candidate& candidate : spec.candidates) {
    if (is_timed(candidate, device.type())) {
      entrants.push_back(enter({.implementation = candidate.name}, device, [&](Entrant& entrant) {
        const auto rig =
            std::make_shared<Rig>(Trial{problem, candidate, inputs, params, precision, item.layout, device});
        rig->reset(Fill::kNan, Fill::kNan);
        rig->load_inputs();
        entrant.timing.path = rig->route().path;
        entrant.timing.workspace_bytes = rig->route().workspace_bytes;
        entrant.poison = [rig] { rig->poison(Fill::kNan); };
        entrant.launch = [rig] { return rig->launch(); };
      }));
    }
  }
  for (const Baseline& baseline : baselines_of(spec, device.type())) {
    entrants.push_back(enter({.implementation = baseline.name, .is_baseline = true, .path = "libtorch"}, device,
                             [&](Entrant& entrant) { entrant.launch = baseline.prepare(params, inputs); }));
  }

  std::vector<Entrant*> running;
  std::vector<Contestant> contestants;
  for (Entrant& entrant : entrants) {
    if (entrant.timing.error.empty()) {
      const auto before = [&entrant] {
        entrant.outputs.clear();
        if (entrant.poison) {
          entrant.poison();
        }
      };
      running.push_back(&entrant);
      contestants.push_back({.before = before, .work = [&entrant] { entrant.outputs = entrant.launch(); }});
    }
  }
  std::vector<std::vector<double>> seconds = time_interleaved(contestants, sampling, device);

  report_progress("verifying the timed outputs");
  for (size_t i = 0; i < running.size(); ++i) {
    running[i]->timing.seconds = std::move(seconds[i]);
    running[i]->timing.verdicts = judge(running[i]->outputs, expected, {.precision = precision});
  }
  std::vector<Timing> timings;
  std::ranges::transform(entrants, std::back_inserter(timings), &Entrant::timing);
  return timings;
}

}  // namespace assay
