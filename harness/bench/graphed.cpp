#include "assay/harness/bench/graphed.hpp"

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "assay/harness/core/device.hpp"

namespace assay {

std::function<Tensors()> graphed(std::function<Tensors()> work) {
  // Libraries set themselves up on their first call, which a capture forbids.
  work();
  synchronize(at::kCUDA);
  // A graph has a memory pool of its own, and no other can be emptied during a capture.
  c10::cuda::CUDACachingAllocator::emptyCache();
  const auto graph = std::make_shared<at::cuda::CUDAGraph>();
  Tensors outputs;
  graph->capture_begin();
  try {
    outputs = work();
  } catch (...) {
    graph->capture_end();
    throw;
  }
  graph->capture_end();
  // `work` owns the tensors that the graph reads.
  return [graph, outputs, work = std::move(work)] {
    graph->replay();
    return outputs;
  };
}

}  // namespace assay
