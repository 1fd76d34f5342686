#pragma once

#include <cuda_runtime_api.h>

#include <chrono>

namespace assay {

/// Keeps a stream from starting what is queued behind, until `release`, destruction or a timeout. The timeout is what
/// saves code that synchronizes, or fills the launch queue, from deadlock. A thread holds one stream at a time.
class StreamHold {
 public:
  StreamHold(cudaStream_t stream, std::chrono::milliseconds timeout);
  ~StreamHold() { release(); }
  StreamHold(const StreamHold&) = delete;
  StreamHold& operator=(const StreamHold&) = delete;

  void release();

  /// Whether the stream gave up waiting. Final once the stream has been synchronized.
  [[nodiscard]] bool timed_out() const;

  struct Flags;

 private:
  Flags* flags_;
  unsigned ticket_;
};

}  // namespace assay
