// Files of NumPy, safetensors and PyTorch, read by those libraries in a Python process: python/assay/_tensor_files.py.
#pragma once

#include "assay/harness/cli/tensor_file.hpp"

namespace assay::cli {

/// By its ending.
bool is_python_file(const std::filesystem::path& path);

/// Returns at once, so that two files load side by side. A file that cannot be read fails at its first use.
std::unique_ptr<TensorFile> open_python_file(const std::filesystem::path& path, int64_t byte_limit);

}  // namespace assay::cli
