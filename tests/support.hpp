// What the unit tests share.
#pragma once

#include "assay/harness/core/device.hpp"
#include "assay/harness/gtest/suite.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {

/// A test that runs once for each device that it is instantiated on. ctest tells them apart by the suffix of the name.
class DeviceTest : public testing::TestWithParam<at::DeviceType> {
 protected:
  void SetUp() override { std::ignore = GetParam() == at::kCUDA && skipped_without_gpu(); }

  static at::Device device() { return GetParam(); }
};

inline std::string device_suffix(const testing::TestParamInfo<at::DeviceType>& info) { return name_of(info.param); }

#define ASSAY_ON_BOTH_DEVICES(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(at::kCPU, at::kCUDA), device_suffix)
#define ASSAY_ON_GPU(suite) INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(at::kCUDA), device_suffix)

inline testing::AssertionResult contains(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "'" << part << "' is not in: " << text;
}

/// Whether `action` throws InvalidArgument with `part` in its message.
template <typename Action>
testing::AssertionResult rejects(const Action& action, const std::string& part) {
  try {
    action();
  } catch (const InvalidArgument& error) {
    return contains(error.what(), part);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace assay
