// From options as they were typed to the harness's types.
#pragma once

#include "assay/harness/checks/selection.hpp"
#include "assay/harness/cli/commands.hpp"

namespace assay::cli {

std::vector<SelectedCase> cases_of(const Options& options);
std::vector<Precision> precisions_of(const Options& options);
std::filesystem::path golden_folder_of(const Options& options);

/// The one device of a command that runs on one: as asked, or else the GPU if there is one.
at::DeviceType device_of(const Options& options);

/// Nothing unless --atol or --rtol is given. The other is then taken from `fallback`.
std::optional<Tolerance> tolerance_of(const Options& options, Tolerance fallback = {});

/// `text` with each line indented.
std::string indented(const std::string& text);

}  // namespace assay::cli
