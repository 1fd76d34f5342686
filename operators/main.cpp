#include "assay/harness/cli/cli.hpp"

int main(int argc, char** argv) { return assay::cli_main(argc, argv); }
