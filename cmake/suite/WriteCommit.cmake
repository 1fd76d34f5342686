# Writes the commit of the project in SOURCE_DIR to OUTPUT, which is left alone if it has not changed.
cmake_minimum_required(VERSION 3.25)

execute_process(
  COMMAND git describe --always --dirty --abbrev=12 --exclude=*
  WORKING_DIRECTORY "${SOURCE_DIR}"
  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(commit STREQUAL "")
  set(commit unknown)
endif()

file(CONFIGURE OUTPUT "${OUTPUT}" @ONLY CONTENT [=[
#include "assay/harness/core/project_commit.hpp"

namespace {
[[maybe_unused]] const bool kIsSet = (assay::set_project_commit("@commit@"), true);
}
]=])
