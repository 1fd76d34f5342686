#include <cuda/ptx>

#include "assay/harness/core/stream_hold.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {

/// In host memory that the GPU can read. Each hold has a ticket one higher than the last.
struct StreamHold::Flags {
  volatile unsigned released;
  volatile unsigned expired;
};

namespace {

__global__ void wait_for_release(StreamHold::Flags* flags, unsigned ticket, uint64_t nanoseconds) {
  const uint64_t start = cuda::ptx::get_sreg_globaltimer();
  while (flags->released < ticket) {
    if (cuda::ptx::get_sreg_globaltimer() - start > nanoseconds) {
      flags->expired = ticket;
      return;
    }
  }
}

/// Never freed: freeing pinned memory synchronizes the device.
StreamHold::Flags* thread_flags() {
  thread_local StreamHold::Flags* const flags = [] {
    void* memory = nullptr;
    check_cuda(cudaHostAlloc(&memory, sizeof(StreamHold::Flags), cudaHostAllocMapped | cudaHostAllocPortable),
               "allocating pinned memory");
    return new (memory) StreamHold::Flags{};
  }();
  return flags;
}

}  // namespace

StreamHold::StreamHold(cudaStream_t stream, std::chrono::milliseconds timeout)
    : flags_(thread_flags()), ticket_(flags_->released + 1) {
  wait_for_release<<<1, 1, 0, stream>>>(flags_, ticket_, std::chrono::nanoseconds(timeout).count());
  check_cuda(cudaGetLastError(), "holding the stream");
}

void StreamHold::release() { flags_->released = ticket_; }

bool StreamHold::timed_out() const { return flags_->expired == ticket_; }

}  // namespace assay
