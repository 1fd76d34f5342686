// Timing one call, and several implementations side by side. See docs/benchmarks.md.
#pragma once

#include <ATen/core/Tensor.h>
#include <cuda_runtime_api.h>

#include <functional>
#include <vector>

namespace assay {

struct Contestant {
  /// Optional and untimed, before each sample.
  std::function<void()> before;
  std::function<void()> work;
  /// Optional and untimed. They are queued on the held stream just before and after the work. Inputs that `arrive`
  /// writes are too late for work on another stream, and outputs that `depart` reads are too early.
  std::function<void()> arrive;
  std::function<void()> depart;
  /// Optional. Is told the seconds of each sample that counts.
  std::function<void(double)> after;
};

/// Times work on LibTorch's current stream with a cold L2 and no launch delay, or on the CPU by the wall clock.
class Timer {
 public:
  explicit Timer(at::Device device);
  ~Timer();
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  double seconds(const Contestant& contestant);
  double seconds(const std::function<void()>& work) { return seconds(Contestant{.work = work}); }

 private:
  at::Device device_;
  at::Tensor cache_sweep_;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t stop_ = nullptr;
};

struct Sampling {
  int warm_up_rounds = 2;
  int least_rounds = 15;
  int most_rounds = 1000;
  /// Rounds go on until this much wall time has passed.
  double least_seconds = 0.5;
};

/// Seconds for each contestant and round. A round times each once, starting with another one each time, so that a
/// drifting clock or temperature touches all alike.
std::vector<std::vector<double>> time_interleaved(const std::vector<Contestant>& contestants, const Sampling& sampling,
                                                  at::Device device);

}  // namespace assay
