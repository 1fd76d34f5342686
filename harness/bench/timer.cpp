#include "assay/harness/bench/timer.hpp"

#include <ATen/ops/empty.h>

#include <chrono>

#include "assay/harness/base/progress.hpp"
#include "assay/harness/core/device.hpp"
#include "assay/harness/core/stream_hold.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kHoldTimeout{20};

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

void call_if_set(const std::function<void()>& step) {
  if (step) {
    step();
  }
}

}  // namespace

Timer::Timer(at::Device device) : device_(device) {
  if (device.is_cuda()) {
    int cache_bytes = 0;
    const int index = at::empty({0}, device).get_device();
    check_cuda(cudaDeviceGetAttribute(&cache_bytes, cudaDevAttrL2CacheSize, index), "querying the L2 size");
    cache_sweep_ = at::empty({2 * int64_t{cache_bytes}}, at::device(device).dtype(at::kByte));
    check_cuda(cudaEventCreate(&start_), "creating an event");
    check_cuda(cudaEventCreate(&stop_), "creating an event");
  }
}

Timer::~Timer() {
  if (device_.is_cuda()) {
    cudaEventDestroy(start_);
    cudaEventDestroy(stop_);
  }
}

double Timer::seconds(const Contestant& contestant) {
  const auto& [before, work, arrive, depart, after] = contestant;
  call_if_set(before);
  if (!device_.is_cuda()) {
    call_if_set(arrive);
    const Clock::time_point start = Clock::now();
    work();
    const double elapsed = seconds_since(start);
    call_if_set(depart);
    return elapsed;
  }
  cudaStream_t stream = queue_of(device_).stream;
  cache_sweep_.zero_();
  {
    // The GPU starts only when all is queued, so it never waits for the host between the two events.
    const StreamHold hold(stream, kHoldTimeout);
    if (arrive) {
      arrive();
      cache_sweep_.zero_();
    }
    check_cuda(cudaEventRecord(start_, stream), "recording an event");
    work();
    check_cuda(cudaEventRecord(stop_, stream), "recording an event");
    call_if_set(depart);
  }
  synchronize(device_);
  float milliseconds = 0;
  check_cuda(cudaEventElapsedTime(&milliseconds, start_, stop_), "reading the time");
  return milliseconds * 1e-3;
}

std::vector<std::vector<double>> time_interleaved(const std::vector<Contestant>& contestants, const Sampling& sampling,
                                                  at::Device device) {
  Timer timer(device);
  std::vector<std::vector<double>> times(contestants.size());
  Clock::time_point start = Clock::now();
  for (int round = -sampling.warm_up_rounds; round < sampling.most_rounds; ++round) {
    if (round == 0) {
      start = Clock::now();
    } else if (round >= sampling.least_rounds && seconds_since(start) >= sampling.least_seconds) {
      break;
    }
    report_progress(round < 0 ? "warming up" : concat("timing, round ", round + 1));
    for (size_t turn = 0; turn < contestants.size(); ++turn) {
      const size_t which = (turn + round + sampling.warm_up_rounds) % contestants.size();
      const double seconds = timer.seconds(contestants[which]);
      if (round >= 0) {
        times[which].push_back(seconds);
        if (contestants[which].after) {
          contestants[which].after(seconds);
        }
      }
    }
  }
  return times;
}

}  // namespace assay
