// Without LibTorch. The variable GOLDEN names an export of max_pool3d with a window of 2 along the width.
#include <algorithm>
#include <assay/harness/gtest/matches_golden.hpp>
#include <cstdlib>

TEST(Pairs, MatchTheGolden) {
  const assay::GoldenFile golden(std::getenv("GOLDEN"));
  const std::vector<float> x = golden.input<float>("x");
  std::vector<float> y(assay::element_count(golden.output_shape("y")));
  for (size_t i = 0; i < y.size(); ++i) {
    y[i] = std::max(x[2 * i], x[2 * i + 1]);
  }
  EXPECT_TRUE(assay::matches_golden(golden, "y", y.data(), y.size()));
  y.back() += 1;
  EXPECT_FALSE(assay::matches_golden(golden, "y", y.data(), y.size()));
}
