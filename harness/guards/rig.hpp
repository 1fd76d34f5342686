// The buffers of one problem, and a candidate to launch on them again and again at the same addresses.
#pragma once

#include "assay/harness/guards/buffer.hpp"

namespace assay {

/// What is to be launched, and on what.
struct Trial {
  const Problem& problem;
  const Candidate& candidate;
  /// The values to launch on. The candidate only ever sees copies.
  const Tensors& inputs;
  Params params;
  Precision precision = Precision::kFp32;
  Layout layout = Layout::kContiguous;
  at::Device device = at::kCPU;
  /// For code that was written for PyTorch's defaults. The stream and graph guards then cannot apply.
  bool on_default_stream = false;
  bool capturable = true;
};

/// All methods but the constructor only queue work on LibTorch's current stream, unless they say otherwise.
class Rig {
 public:
  explicit Rig(const Trial& trial, bool red_zones = true);

  /// Fills all red zones with `around`, and outputs and workspace with `poison`. The inputs must be loaded after it.
  void reset(Fill around, Fill poison);

  /// Fills outputs and workspace alone. An output that overwrites an input gets that input back.
  void poison(Fill fill) const;

  void load_inputs() const;

  /// Loads values that differ from the inputs, but are as valid as they are.
  void load_decoys() const;

  /// The outputs: the rig's own, which the next launch overwrites, or those that the candidate returned.
  [[nodiscard]] Tensors launch() const;

  /// Waits, and names the first input that differs from the values loaded; empty if none does.
  [[nodiscard]] std::string changed_input() const;

  /// Waits, and describes the first write into a red zone; empty if there was none.
  [[nodiscard]] std::string stray_write() const;

  [[nodiscard]] const Route& route() const { return route_; }

 private:
  struct NamedBuffer {
    std::string name;
    Buffer buffer;
    bool is_input;
    bool is_overwritten = false;
  };

  Trial trial_;
  std::vector<NamedBuffer> buffers_;
  Fill around_ = Fill::kZero;
  Call call_;
  Route route_;
};

}  // namespace assay
