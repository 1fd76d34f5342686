#pragma once

namespace assay {

/// The whole `assay` command line, over the operators linked into the program. Returns the exit code: 0 passed,
/// 1 a check failed, 2 bad usage or unreadable input.
int cli_main(int argc, const char* const* argv);

}  // namespace assay
