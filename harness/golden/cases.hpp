// Making goldens from specs, finding them, and telling when they are stale.
#pragma once

#include "assay/harness/golden/golden.hpp"
#include "assay/harness/spec/spec.hpp"

namespace assay {

/// A case whose tensors take more bytes than this is stored by seed and sample.
inline constexpr double kWholeGoldenBytes = 96 * 1024;
inline constexpr int64_t kGoldenSamples = 4096;

struct GoldenRequest {
  std::string case_name;
  Params params;
  std::string family = kNormalFamily;
  uint64_t seed = 0;
  double whole_bytes = kWholeGoldenBytes;
};

/// Computes on `device`. The result's tensors are on the CPU.
Golden make_golden(const Spec& spec, const GoldenRequest& request, at::Device device);

/// Sorted flat positions: all corners, points on edges and faces, and the rest at random.
at::Tensor sample_positions(const Shape& shape, int64_t count, uint64_t key);

/// Makes `folder` the one that belongs to the running program.
void set_golden_folder(const std::filesystem::path& folder);

/// ASSAY_GOLDEN_DIR, or else the folder that belongs to the running program: by default, that of Assay's own goldens.
std::filesystem::path default_golden_folder();

std::filesystem::path golden_path(const std::filesystem::path& folder, const std::string& operator_name,
                                  const std::string& case_name);

/// How the golden's description differs from the case, or an empty string. Computes nothing.
std::string why_mismatched(const Golden& golden, const Spec& spec, const Params& params);

/// Why the golden is stale, or an empty string: as why_mismatched, or the inputs or the truth have moved.
std::string why_stale(const Golden& golden, const Spec& spec, const Params& params, at::Device device);

/// The stored inputs, or those that its seed gives. Nothing if the seed no longer gives the inputs of the checksums.
std::optional<Tensors> golden_inputs(const Golden& golden, const Spec& spec, at::Device device);

}  // namespace assay
