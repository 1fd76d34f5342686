#include "assay/harness/core/switches.hpp"

#include <ATen/Context.h>

#include <array>

namespace assay {
namespace {

using at::Context;
using at::Float32Precision;
using Backend = at::Float32Backend;
using Op = at::Float32Op;

struct Flag {
  bool (Context::*get)() const;
  void (Context::*set)(bool);
  bool plain;
};

constexpr std::array kFlags{
    Flag{&Context::userEnabledCuDNN, &Context::setUserEnabledCuDNN, false},
    Flag{&Context::benchmarkCuDNN, &Context::setBenchmarkCuDNN, false},
    Flag{&Context::deterministicCuDNN, &Context::setDeterministicCuDNN, false},
    Flag{&Context::userEnabledMkldnn, &Context::setUserEnabledMkldnn, false},
    Flag{&Context::userEnabledNNPACK, &Context::setUserEnabledNNPACK, false},
    Flag{&Context::userEnabledFlashSDP, &Context::setSDPUseFlash, false},
    Flag{&Context::userEnabledMemEfficientSDP, &Context::setSDPUseMemEfficient, false},
    Flag{&Context::userEnabledCuDNNSDP, &Context::setSDPUseCuDNN, false},
    Flag{&Context::userEnabledMathSDP, &Context::setSDPUseMath, true},
    Flag{&Context::allowFP16BF16ReductionMathSDP, &Context::setAllowFP16BF16ReductionMathSDP, false},
    Flag{&Context::allowFP16AccumulationCuBLAS, &Context::setAllowFP16AccumulationCuBLAS, false},
    Flag{&Context::allowFP16ReductionCPU, &Context::setAllowFP16ReductionCPU, false},
};

/// A setting of "none" follows its parent, and parents come first.
constexpr std::array<std::pair<Backend, Op>, 9> kFloat32Settings{{
    {Backend::GENERIC, Op::ALL},
    {Backend::CUDA, Op::ALL},
    {Backend::MKLDNN, Op::ALL},
    {Backend::CUDA, Op::MATMUL},
    {Backend::CUDA, Op::CONV},
    {Backend::CUDA, Op::RNN},
    {Backend::MKLDNN, Op::MATMUL},
    {Backend::MKLDNN, Op::CONV},
    {Backend::MKLDNN, Op::RNN},
}};

/// The getters of the old switches throw if the new ones disagree, and those of the new ones answer for their parents.
/// So the new ones are cleared while all are read.
std::function<void()> save_float32_settings(Context& context) {
  std::array<Float32Precision, kFloat32Settings.size()> own{};
  for (size_t i = 0; i < own.size(); ++i) {
    own[i] = context.float32Precision(kFloat32Settings[i].first, kFloat32Settings[i].second);
    context.setFloat32Precision(kFloat32Settings[i].first, kFloat32Settings[i].second, Float32Precision::NONE);
  }
  constexpr std::array kMatmulNames{"highest", "high", "medium"};
  const char* matmul = kMatmulNames.at(static_cast<size_t>(context.float32MatmulPrecision()));
  // The usual value is tried, since the other costs an exception.
  context.setFloat32Precision(Backend::CUDA, Op::ALL, Float32Precision::TF32);
  bool cudnn = true;
  try {
    context.allowTF32CuDNN();
  } catch (const c10::Error&) {
    cudnn = false;
  }
  auto restore = [&context, own, matmul, cudnn] {
    context.setFloat32MatmulPrecision(matmul);
    context.setAllowTF32CuDNN(cudnn);
    for (size_t i = 0; i < own.size(); ++i) {
      context.setFloat32Precision(kFloat32Settings[i].first, kFloat32Settings[i].second, own[i]);
    }
  };
  restore();
  return restore;
}

/// Choosing any library but the default one prints a warning, so an unchanged choice is left alone.
void prefer_libraries(Context& context, at::BlasBackend blas, at::LinalgBackend linalg) {
  if (context.blasPreferredBackend() != blas) {
    context.setBlasPreferredBackend(blas);
  }
  if (context.linalgPreferredBackend() != linalg) {
    context.setLinalgPreferredBackend(linalg);
  }
}

void allow_reductions(Context& context, at::CuBLASReductionOption fp16, at::CuBLASReductionOption bf16) {
  using enum at::CuBLASReductionOption;
  context.setAllowFP16ReductionCuBLAS(fp16 == AllowReducedPrecisionWithSplitK,
                                      fp16 != DisallowReducedPrecisionDisallowSplitK);
  context.setAllowBF16ReductionCuBLAS(bf16 == AllowReducedPrecisionWithSplitK,
                                      bf16 != DisallowReducedPrecisionDisallowSplitK);
}

}  // namespace

SavedSwitches::SavedSwitches() {
  Context& context = at::globalContext();
  for (const Flag& flag : kFlags) {
    restorers_.emplace_back([&context, set = flag.set, value = (context.*flag.get)()] { (context.*set)(value); });
  }
  restorers_.push_back(save_float32_settings(context));
  restorers_.emplace_back([&context, blas = context.blasPreferredBackend(), linalg = context.linalgPreferredBackend()] {
    prefer_libraries(context, blas, linalg);
  });
  restorers_.emplace_back([&context, fp16 = context.allowFP16ReductionCuBLAS(),
                           bf16 = context.allowBF16ReductionCuBLAS()] { allow_reductions(context, fp16, bf16); });
  restorers_.emplace_back(
      [&context, on = context.deterministicAlgorithms(), warns = context.deterministicAlgorithmsWarnOnly()] {
        context.setDeterministicAlgorithms(on, warns);
      });
}

SavedSwitches::~SavedSwitches() { restore(); }

void SavedSwitches::restore() const {
  for (const auto& restorer : restorers_) {
    restorer();
  }
}

void allow_tf32(bool allowed) {
  Context& context = at::globalContext();
  for (const auto& [backend, op] : kFloat32Settings) {
    context.setFloat32Precision(backend, op, Float32Precision::NONE);
  }
  context.setAllowTF32CuBLAS(allowed);
  context.setAllowTF32CuDNN(allowed);
}

void use_plain_algorithms() {
  Context& context = at::globalContext();
  for (const Flag& flag : kFlags) {
    (context.*flag.set)(flag.plain);
  }
  allow_tf32(false);
  prefer_libraries(context, at::BlasBackend::Cublas, at::LinalgBackend::Default);
  constexpr auto kFullSums = at::CuBLASReductionOption::DisallowReducedPrecisionAllowSplitK;
  allow_reductions(context, kFullSums, kFullSums);
  context.setDeterministicAlgorithms(false, /*warn_only=*/false);
}

}  // namespace assay
