# ctest entries and programs for a set of operators: Assay's own, or those of an outside project.
cmake_policy(VERSION 3.25)

# A GPU entry gets a card to itself from ctest's resource allocation.
function(assay_add_entry name labels)
  set(files "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/suite")
  if(labels MATCHES "gpu|sanitize|cuda_tools")
    add_test(NAME ${name} COMMAND bash "${files}/on_card.sh" ${ARGN})
    set_tests_properties(${name} PROPERTIES RESOURCE_GROUPS gpus:1)
    get_directory_property(scripts TEST_INCLUDE_FILES)
    set(script "${CMAKE_CURRENT_BINARY_DIR}/AssayFindCards.cmake")
    if(NOT script IN_LIST scripts)
      configure_file("${files}/FindCards.cmake.in" "${script}" @ONLY)
      set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}")
    endif()
  else()
    add_test(NAME ${name} COMMAND ${ARGN})
    if(labels MATCHES "bench")
      set_tests_properties(${name} PROPERTIES RUN_SERIAL ON)
    endif()
  endif()
  # Small tensors gain nothing from threads, and entries that run side by side would spin against each other.
  set_tests_properties(${name} PROPERTIES LABELS "${labels}" TIMEOUT 1800 ENVIRONMENT OMP_NUM_THREADS=1
    SKIP_REGULAR_EXPRESSION "assay: every selected test was skipped;assay: cannot use --device cuda")
endfunction()

function(assay_add_gtest name labels program filter)
  assay_add_entry(${name} "${labels}" $<TARGET_FILE:${program}> "--gtest_filter=${filter}" --gtest_brief=1
    "--gtest_output=xml:${PROJECT_BINARY_DIR}/junit/${name}.xml")
endfunction()

# Entries named <name>.<kind> for the operators that match `op`, without those for the CPU if a fifth argument is true.
# Starting LibTorch takes seconds, so there is one for each kind of test, not one for each case.
function(assay_add_operator_entries name op program tests)
  set(program $<TARGET_FILE:${program}>)
  if(NOT (ARGC GREATER 4 AND ARGV4))
    assay_add_gtest(${name}.live.cpu cpu ${tests} "${op}/*/cpu/*/live")
    assay_add_gtest(${name}.golden.cpu "cpu;golden" ${tests} "${op}/*/cpu/*/golden")
    assay_add_entry(${name}.bench.cpu "cpu;bench" ${program} bench ${op} --device cpu --benchmark_min_time=3x)
  endif()
  assay_add_gtest(${name}.live.gpu gpu ${tests} "${op}/*/cuda/*/live")
  assay_add_gtest(${name}.golden.gpu "gpu;golden" ${tests} "${op}/*/cuda/*/golden")
  assay_add_entry(${name}.bench.gpu "gpu;bench" ${program} bench ${op} --device cuda --size small --benchmark_min_time=3x)
  foreach(tool memcheck racecheck initcheck synccheck)
    assay_add_entry(${name}.${tool} sanitize bash "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/suite/sanitize.sh" clean ${tool}
      ${program} ${op} --size small)
  endforeach()
endfunction()

# assay_add_suite(<name> SOURCES <file>... [LIBRARIES <target>...] [GOLDEN_DIR <folder> | EXTENDS <operator>] [GPU_ONLY])
# See docs/your-kernels.md.
function(assay_add_suite name)
  cmake_parse_arguments(PARSE_ARGV 1 suite GPU_ONLY "GOLDEN_DIR;EXTENDS" "SOURCES;LIBRARIES")
  if(suite_UNPARSED_ARGUMENTS OR NOT suite_SOURCES OR (suite_GOLDEN_DIR AND suite_EXTENDS))
    message(FATAL_ERROR "Usage: assay_add_suite(<name> SOURCES <file>... [LIBRARIES <target>...] "
                        "[GOLDEN_DIR <folder> | EXTENDS <operator>] [GPU_ONLY])")
  endif()
  get_property(prefix GLOBAL PROPERTY ASSAY_PREFIX)
  if(NOT TARGET GTest::gtest)
    find_package(GTest REQUIRED)
  endif()

  add_library(${name}_specs OBJECT ${suite_SOURCES})
  target_link_libraries(${name}_specs PUBLIC Assay::harness ${suite_LIBRARIES})
  if(suite_EXTENDS)
    set(op ${suite_EXTENDS})
    set(golden "${prefix}/share/assay/golden")
    target_link_libraries(${name}_specs PUBLIC Assay::operators)
  else()
    set(op "*")
    if(NOT suite_GOLDEN_DIR)
      set(suite_GOLDEN_DIR golden)
    endif()
    cmake_path(ABSOLUTE_PATH suite_GOLDEN_DIR OUTPUT_VARIABLE golden)
  endif()

  # Every build looks up this project's commit, for its results and goldens.
  set(files "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/suite")
  set(commit "${CMAKE_CURRENT_BINARY_DIR}/${name}_commit.cpp")
  add_custom_target(${name}_find_commit
    COMMAND "${CMAKE_COMMAND}" "-DSOURCE_DIR=${CMAKE_CURRENT_SOURCE_DIR}" "-DOUTPUT=${commit}" -P "${files}/WriteCommit.cmake"
    BYPRODUCTS "${commit}" COMMENT "Finding the commit of ${name}" VERBATIM)

  # The gtest front end is compiled here, against the GoogleTest of this project.
  add_executable(${name} "${files}/cli_main.cpp")
  add_executable(${name}_tests "${files}/tests_main.cpp" "${prefix}/include/assay/harness/gtest/suite.cpp")
  foreach(program ${name} ${name}_tests)
    target_sources(${program} PRIVATE "${commit}")
    add_dependencies(${program} ${name}_find_commit)
    target_link_libraries(${program} PRIVATE ${name}_specs)
    # Relative to the program, which then keeps working when it is moved along with its project.
    target_compile_definitions(${program} PRIVATE "ASSAY_SUITE_FILTER=\"${op}\""
      "ASSAY_SUITE_PROGRAM=\"$<TARGET_FILE_NAME:${name}>\""
      "ASSAY_SUITE_GOLDENS=\"$<PATH:RELATIVE_PATH,${golden},$<TARGET_FILE_DIR:${name}>>\"")
  endforeach()
  target_link_libraries(${name}_tests PRIVATE GTest::gtest)

  assay_add_operator_entries(${name} ${op} ${name} ${name}_tests ${suite_GPU_ONLY})
  if(NOT suite_EXTENDS)
    assay_add_entry(${name}.golden.files "cpu;golden" $<TARGET_FILE:${name}> golden verify)
    add_custom_target(${name}_goldens COMMAND ${name} golden write USES_TERMINAL VERBATIM)
  endif()
  set(report "${CMAKE_CURRENT_BINARY_DIR}/${name}_report_files")
  add_custom_target(${name}_report
    COMMAND ${name} bench ${suite_EXTENDS} "--benchmark_out=${report}/results.json"
    COMMAND "${prefix}/bin/assay-report" "${report}/results.json" -o "${report}"
    USES_TERMINAL VERBATIM)
endfunction()
