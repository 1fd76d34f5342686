#include "assay/kernels/common/divisor.hpp"

#include <gtest/gtest.h>

#include "assay/harness/base/random.hpp"

namespace assay::kernels {
namespace {

TEST(Divisor, AgreesWithDivisionUpToTheLargestInt) {
  constexpr int kLargest = std::numeric_limits<int>::max();
  Random random(0);
  for (int trial = 0; trial < 100000; ++trial) {
    const auto value = static_cast<int>(trial < 100 ? trial + 1 : random.between(1, kLargest >> random.between(0, 28)));
    const int multiple = kLargest / value * value;
    for (const int dividend :
         {0, value - 1, value, multiple - 1, multiple, kLargest, static_cast<int>(random.between(0, kLargest))}) {
      const auto [quotient, remainder] = Divisor(value).divide(dividend);
      ASSERT_EQ(quotient, dividend / value) << dividend << " / " << value;
      ASSERT_EQ(remainder, dividend % value);
    }
  }
}

}  // namespace
}  // namespace assay::kernels
