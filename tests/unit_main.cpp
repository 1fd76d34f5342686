#include "assay/harness/gtest/suite.hpp"

int main(int argc, char** argv) { return assay::gtest_main(argc, argv); }
