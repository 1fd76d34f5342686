#pragma once

namespace assay::kernels {

/// What a plan needs to know about the processor that will run it.
struct Target {
  int architecture = 0;  ///< 90 for sm_90; 0 for the CPU.
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;  ///< The opt-in limit.
  /// False on a Hopper too, if the build lacks sm_90a or the driver is made to compile the PTX.
  bool has_hopper_code = true;
  /// The most blocks of a thread block cluster. A whole Hopper holds 16, and a partition may hold fewer than 8.
  int max_cluster_size = 8;

  bool operator==(const Target&) const = default;

  [[nodiscard]] bool is_gpu() const { return architecture != 0; }

  /// Whether it runs the primitives of sm80/.
  [[nodiscard]] bool is_ampere_or_newer() const { return architecture >= 80; }

  /// Whether it runs the primitives of sm90/. Newer cards do not: they cannot load sm_90a.
  [[nodiscard]] bool is_hopper() const { return architecture == 90 && has_hopper_code; }

  static constexpr Target cpu() { return {}; }

  /// An H100 SXM, for planning on a machine that has none.
  static constexpr Target h100() {
    return {.architecture = 90, .multiprocessors = 132, .shared_bytes_per_block = 227 * 1024, .max_cluster_size = 16};
  }

  /// The calling thread's current CUDA device.
  static Target current_gpu();
};

}  // namespace assay::kernels
