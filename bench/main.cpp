// `assay bench` as a plain Google Benchmark program, for tools that run one by its path, such as compare.py.
#include <vector>

#include "assay/harness/cli/cli.hpp"

int main(int argc, char** argv) {
  std::vector<const char*> arguments(argv, argv + argc);
  arguments.insert(arguments.begin() + 1, "bench");
  return assay::cli_main(static_cast<int>(arguments.size()), arguments.data());
}
