#include "assay/harness/inputs/generate.hpp"

#include "assay/harness/base/names.hpp"
#include "assay/tests/support.hpp"

namespace assay {
namespace {

enum Slot : uint8_t { kX, kWeight, kBias, kGain, kMask, kLabels };

Problem every_role() {
  return {
      .inputs = {
          {.name = "x", .shape = {10, 20, 64}, .batch_axis = 0, .input_channel_axis = 1},
          {.name = "w", .shape = {40, 20}, .role = Role::kWeight, .input_channel_axis = 1, .output_channel_axis = 0},
          {.name = "b",
           .shape = {40},
           .role = Role::kBias,
           .stock = Distribution::constant(0),
           .output_channel_axis = 0},
          {.name = "g", .shape = {40}, .role = Role::kGain, .stock = Distribution::constant(1)},
          {.name = "m", .shape = {48, 48}, .role = Role::kMask, .dtype = at::kBool, .stock = Distribution::constant(1)},
          {.name = "l",
           .shape = {500},
           .role = Role::kFixed,
           .dtype = at::kLong,
           .stock = Distribution::integers(0, 9)},
      }};
}

Tensors generate(const std::string& family, uint64_t seed = 0, at::Device device = at::kCPU) {
  const std::vector<Family> families = standard_families();
  return generate_inputs(every_role(), find_named(families, family, "family"), seed, device);
}

double rms(const at::Tensor& values) { return values.to(at::kDouble).square().mean().sqrt().item<double>(); }

bool every(const at::Tensor& flags) { return flags.all().item<bool>(); }

TEST(Generate, SeedsRepeatAndDiffer) {
  EXPECT_TRUE(same_bits(generate("normal", 5), generate("normal", 5)));
  EXPECT_LT((generate("normal", 5)[kX] == generate("normal", 6)[kX]).sum().item<int64_t>(), 2);
}

TEST(Generate, StockInputsAreTheProblemsOwn) {
  const Tensors inputs = generate("stock");
  EXPECT_TRUE(every((inputs[kX] >= 0) & (inputs[kX] < 1)));
  EXPECT_TRUE(every(inputs[kBias] == 0) && every(inputs[kGain] == 1) && every(inputs[kMask]));
}

TEST(Generate, OtherFamiliesLeaveNoParameterAtItsDefault) {
  const Tensors inputs = generate("normal");
  EXPECT_NEAR(inputs[kX].mean().item<double>(), 0, 0.03);
  EXPECT_NEAR(rms(inputs[kX]), 1, 0.03);
  EXPECT_TRUE(every(inputs[kBias] != 0) && every(inputs[kGain] != 1));
  EXPECT_FALSE(inputs[kMask].equal(inputs[kMask].t()));
  EXPECT_EQ(inputs[kLabels].min().item<int64_t>(), 0);
  EXPECT_EQ(inputs[kLabels].max().item<int64_t>(), 9);
}

TEST(Generate, SignsAndMagnitudes) {
  EXPECT_TRUE(every(generate("negative")[kX] < 0));
  EXPECT_TRUE(every(generate("huge_negative")[kX] < -1e5));
  EXPECT_NEAR(rms(generate("tiny")[kX]), 1e-9, 1e-10);
  EXPECT_LT(rms(generate("tiny")[kBias]), 1e-9);
  EXPECT_NEAR(rms(generate("huge")[kX]), 1e6, 1e5);
  EXPECT_NEAR(rms(generate("offset")[kX] - 1000), 1, 0.05);
  for (const at::Tensor& input : generate("integers")) {
    EXPECT_TRUE(input.to(at::kDouble).equal(input.to(at::kDouble).round()));
  }
}

TEST(Generate, ScalesSpanTwelveDecades) {
  const auto decades = [](const at::Tensor& tensor, int64_t axis) {
    return std::log10(rms(tensor.select(axis, 0)) / rms(tensor.select(axis, 1)));
  };
  EXPECT_NEAR(decades(generate("batch_scales")[kX], 0), 12, 0.3);
  EXPECT_NEAR(decades(generate("output_scales")[kWeight], 0), 12, 0.3);
  EXPECT_NEAR(decades(generate("input_scales")[kX], 1), 12, 0.3);
  EXPECT_NEAR(decades(generate("input_scales")[kWeight], 1), -12, 0.3);
}

TEST(Generate, TiesHoldConstantRowsAndBothZeros) {
  const at::Tensor x = generate("ties")[kX];
  EXPECT_GT((x.amax(-1) == x.amin(-1)).sum().item<int64_t>(), 20);
  const at::Tensor signs = x.masked_select(x == 0).signbit();
  EXPECT_TRUE(signs.any().item<bool>() && !every(signs));
}

TEST(Generate, NonFiniteValuesAreFewAndInActivationsOnly) {
  const Tensors inputs = generate("nan");
  EXPECT_EQ(inputs[kX].isnan().sum().item<int64_t>(), 3);
  EXPECT_TRUE((bits_of(inputs[kX]) == 0x7FFFFFFF).any().item<bool>());
  EXPECT_TRUE(every(inputs[kWeight].isfinite()));
  EXPECT_EQ(generate("infinity")[kX].isinf().sum().item<int64_t>(), 3);
}

TEST(Generate, SparseMasksHaveEmptyRowsAndEmptyStarts) {
  const at::Tensor mask = generate("masks")[kMask];
  EXPECT_FALSE(every(mask.any(1)));
  EXPECT_TRUE((mask.any(1) & mask.narrow(1, 0, 32).any(1).logical_not()).any().item<bool>());
}

class GenerateAnywhere : public DeviceTest {};

TEST_P(GenerateAnywhere, GivesTheBitsAndChecksumsOfTheCpu) {
  for (const Family& family : standard_families()) {
    const Tensors there = generate(family.name, 3, device());
    const Tensors here = generate(family.name, 3);
    EXPECT_TRUE(same_bits(here, there)) << family.name;
    EXPECT_TRUE(std::ranges::equal(here, there, {}, checksum, checksum)) << family.name;
  }
}

ASSAY_ON_GPU(GenerateAnywhere);

}  // namespace
}  // namespace assay
