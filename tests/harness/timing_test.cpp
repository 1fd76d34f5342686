#include <ATen/ops/ones.h>

#include <thread>

#include "assay/harness/bench/contest.hpp"
#include "assay/harness/bench/estimates.hpp"
#include "assay/tests/support.hpp"

namespace assay {
namespace {

using std::chrono_literals::operator""ms;

TEST(Estimates, QuantilesInterpolate) {
  EXPECT_DOUBLE_EQ(median({5, 1, 1000}), 5);
  EXPECT_DOUBLE_EQ(median({4, 1, 2, 3}), 2.5);
  EXPECT_DOUBLE_EQ(quantile({7}, 0.25), 7);
  EXPECT_DOUBLE_EQ(quantile({1, 2, 3}, 1), 3);
}

TEST(Estimates, TheIntervalCoversTheTrueSpeedup) {
  constexpr int kTrials = 200;
  Random random(1);
  int covered = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::vector<double> baseline;
    std::vector<double> candidate;
    for (int round = 0; round < 31; ++round) {
      baseline.push_back(3 * (1 + to_unit(random.bits()) / 5));
      candidate.push_back(1 + to_unit(random.bits()) / 5);
    }
    const Estimate speedup = estimate_speedup(baseline, candidate);
    covered += speedup.low <= 3 && 3 <= speedup.high ? 1 : 0;
    ASSERT_LT(speedup.high - speedup.low, 0.8);
  }
  EXPECT_GE(covered, 0.9 * kTrials);
}

TEST(Interleaving, EachRoundStartsWithAnotherContestant) {
  std::string order;
  const auto contestant = [&order](char name) { return Contestant{.work = [&order, name] { order += name; }}; };
  const auto times = time_interleaved({contestant('a'), contestant('b'), contestant('c')},
                                      {.warm_up_rounds = 1, .least_rounds = 2, .least_seconds = 0}, at::kCPU);
  EXPECT_EQ(order, "abcbcacab");
  EXPECT_EQ(times[2].size(), 2);
}

class GpuTimer : public DeviceTest {
 protected:
  static double median_seconds(const std::function<void()>& work) {
    const WorkStreamScope scope(device());
    return median(time_interleaved({{.work = work}}, {.least_rounds = 7, .least_seconds = 0}, device())[0]);
  }
};

TEST_P(GpuTimer, LeavesOutTheHostsDelay) {
  const at::Tensor values = at::ones({100}, at::device(device()));
  EXPECT_LT(median_seconds([&] {
              values.neg_();
              std::this_thread::sleep_for(3ms);
              values.neg_();
            }),
            1e-3);
}

TEST_P(GpuTimer, SurvivesWorkThatWaitsOrFillsTheQueue) {
  const at::Tensor values = at::ones({100}, at::device(device()));
  EXPECT_GT(median_seconds([&] { EXPECT_EQ(values.sum().item<float>(), 100); }), 0);
  EXPECT_GT(median_seconds([&] {
              for (int launch = 0; launch < 3000; ++launch) {
                values.neg_();
              }
            }),
            1e-3);
}

ASSAY_ON_GPU(GpuTimer);

}  // namespace
}  // namespace assay
