// The command line of a suite that assay_add_suite makes.
#include "assay/harness/cli/cli.hpp"
#include "assay/harness/core/provenance.hpp"
#include "assay/harness/golden/cases.hpp"

int main(int argc, char** argv) {
  assay::set_golden_folder(assay::program_folder() / ASSAY_SUITE_GOLDENS);
  return assay::cli_main(argc, argv);
}
