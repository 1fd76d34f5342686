// The gtest program of a suite that assay_add_suite makes.
#include "assay/harness/core/provenance.hpp"
#include "assay/harness/golden/cases.hpp"
#include "assay/harness/gtest/suite.hpp"

int main(int argc, char** argv) {
  assay::set_golden_folder(assay::program_folder() / ASSAY_SUITE_GOLDENS);
  assay::set_rerun_program(assay::program_folder() / ASSAY_SUITE_PROGRAM);
  return assay::gtest_main(argc, argv, [] { assay::register_check_tests_for({ASSAY_SUITE_FILTER}); });
}
