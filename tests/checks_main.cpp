#include "assay/harness/core/provenance.hpp"
#include "assay/harness/gtest/suite.hpp"

int main(int argc, char** argv) {
  assay::set_rerun_program(assay::program_folder() / "assay");
  return assay::gtest_main(argc, argv, assay::register_check_tests);
}
