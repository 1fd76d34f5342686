#pragma once

#include <ATen/Context.h>

#include "assay/harness/base/precision.hpp"

namespace assay {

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

}  // namespace assay
