#include <ATen/ops/randn.h>

#include <assay/harness/gtest/matches_reference.hpp>

TEST(Softplus, MatchesTheReferenceOnlyIfItCannotOverflow) {
  const auto reference = [](const assay::Tensors& in) { return assay::Tensors{in[0].logaddexp(in[0] * 0)}; };
  const auto safe = [](assay::Call& call) {
    call.outputs[0].copy_(call.inputs[0].relu() + (-call.inputs[0].abs()).exp().log1p());
  };
  const auto naive = [](assay::Call& call) { call.outputs[0].copy_(call.inputs[0].exp().log1p()); };
  const at::Tensor x = at::randn({40, 50}).t() * 100;
  EXPECT_TRUE(assay::matches_reference(reference, safe, {x}));
  EXPECT_FALSE(assay::matches_reference(reference, naive, {x}));
}
