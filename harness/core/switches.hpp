// LibTorch's process-wide switches that decide how it computes.
#pragma once

#include <functional>
#include <vector>

namespace assay {

/// When it goes, every such switch is back as it was, also where the old and the new TF32 switches disagreed.
class SavedSwitches {
 public:
  SavedSwitches();
  ~SavedSwitches();
  SavedSwitches(const SavedSwitches&) = delete;
  SavedSwitches& operator=(const SavedSwitches&) = delete;

  /// Puts them back now.
  void restore() const;

 private:
  std::vector<std::function<void()>> restorers_;
};

/// For cuBLAS, cuBLASLt and cuDNN. On the CPU, float32 then keeps all its bits either way.
void allow_tf32(bool allowed);

/// No TF32, no reduced sums, and no library or fused kernel in place of LibTorch's own plain operators.
void use_plain_algorithms();

}  // namespace assay
