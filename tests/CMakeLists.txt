# The checks of the shipped operators, one gtest each.
add_executable(assay_tests checks_main.cpp)
assay_configure(assay_tests)
target_link_libraries(assay_tests PRIVATE assay_gtest assay_operators)

# The harness's own tests, and each operator's known faults and errors.
assay_glob_sources(sources harness operators)
add_executable(assay_unit_tests unit_main.cpp ${sources})
assay_configure_with_torch(assay_unit_tests)
target_link_libraries(assay_unit_tests PRIVATE assay_gtest assay_operators)

# Wrong and honest variants: scored by assay_mutation, and open to the command line in assay_variants.
assay_glob_sources(sources variants)
add_library(assay_variant_objects OBJECT ${sources})
assay_configure(assay_variant_objects)
target_link_libraries(assay_variant_objects PUBLIC assay_operators)

add_executable(assay_variants "${PROJECT_SOURCE_DIR}/harness/cli/main.cpp")
assay_configure(assay_variants)
target_link_libraries(assay_variants PRIVATE assay_variant_objects)

add_executable(assay_mutation mutation_test.cpp)
assay_configure(assay_mutation)
target_link_libraries(assay_mutation PRIVATE assay_gtest assay_variant_objects)
list(JOIN ASSAY_OPERATORS "," shipped)
target_compile_definitions(assay_mutation PRIVATE "ASSAY_SHIPPED_OPERATORS=\"${shipped}\"")

# Starting LibTorch takes seconds, so there is one entry for each operator and kind of test, not one for each case.
function(assay_add_entry name labels)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS "${labels}" TIMEOUT 1800
    SKIP_REGULAR_EXPRESSION "assay: every selected test was skipped;assay: cannot use --device cuda")
  # Small tensors gain nothing from threads, and entries that run side by side would spin against each other.
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT OMP_NUM_THREADS=1)
  if(labels MATCHES "gpu|sanitize")
    set_tests_properties(${name} PROPERTIES RESOURCE_LOCK gpu)
  endif()
  if(labels MATCHES "bench")
    set_tests_properties(${name} PROPERTIES RUN_SERIAL ON)
  endif()
endfunction()

function(assay_add_gtest name labels program filter)
  assay_add_entry(${name} "${labels}" ${program} "--gtest_filter=${filter}" --gtest_brief=1
    "--gtest_output=xml:${PROJECT_BINARY_DIR}/junit/${name}.xml")
endfunction()

set(sanitize bash "${CMAKE_CURRENT_SOURCE_DIR}/sanitize.sh")
foreach(op IN LISTS ASSAY_OPERATORS)
  assay_add_gtest(${op}.live.cpu cpu assay_tests "${op}/*/cpu/*/live")
  assay_add_gtest(${op}.live.gpu gpu assay_tests "${op}/*/cuda/*/live")
  assay_add_gtest(${op}.golden.cpu "cpu;golden" assay_tests "${op}/*/cpu/*/golden")
  assay_add_gtest(${op}.golden.gpu "gpu;golden" assay_tests "${op}/*/cuda/*/golden")
  assay_add_gtest(${op}.mutation.cpu cpu assay_mutation "${op}.*/cpu")
  assay_add_entry(${op}.bench.cpu "cpu;bench" assay_bench ${op} --device cpu --benchmark_min_time=3x)
  assay_add_entry(${op}.bench.gpu "gpu;bench" assay_bench ${op} --device cuda --size small --benchmark_min_time=3x)
  foreach(tool memcheck racecheck initcheck synccheck)
    assay_add_entry(${op}.${tool} sanitize ${sanitize} clean ${tool} $<TARGET_FILE:assay> ${op} --size small)
  endforeach()
endforeach()

assay_add_entry(golden.files "cpu;golden" assay golden verify --files-only)
assay_add_gtest(unit.cpu cpu assay_unit_tests "-*/cuda*")
assay_add_gtest(unit.gpu gpu assay_unit_tests "*/cuda*")
list(JOIN ASSAY_OPERATORS ".*:" scored_above)
assay_add_gtest(mutation.cpu cpu assay_mutation "-${scored_above}.*:*/cuda")
assay_add_gtest(mutation.gpu gpu assay_mutation "*/cuda")

# Each tool must see a fault that was planted for it.
set(variants $<TARGET_FILE:assay_variants>)
assay_add_entry(planted.memcheck sanitize ${sanitize} faulty memcheck ${variants} matmul/odd --candidate wrong_gpu_reads_past_end --precision fp32)
assay_add_entry(planted.racecheck sanitize ${sanitize} faulty racecheck ${variants} softmax/odd --candidate wrong_gpu_missing_barrier --precision fp32)
assay_add_entry(planted.initcheck sanitize ${sanitize} faulty initcheck ${variants} matmul/odd --candidate wrong_gpu_dirty_workspace --precision fp32)
assay_add_entry(planted.synccheck sanitize ${sanitize} faulty synccheck ${variants} fragile/middle --candidate bad_barrier)

# The command line, as a user runs it, with files that h5py writes and reads.
set(ASSAY_PYTEST_PYTHON "${assay_found_pytest}" CACHE FILEPATH "A Python that has pytest and h5py")
if(NOT ASSAY_PYTEST_PYTHON)
  set(ASSAY_PYTEST_PYTHON "${ASSAY_PYTHON}")
endif()
function(assay_add_pytest name labels marks)
  assay_add_entry(${name} "${labels}" "${ASSAY_PYTEST_PYTHON}" -B -m pytest -q -p no:cacheprovider -m "${marks}"
    "--junitxml=${PROJECT_BINARY_DIR}/junit/${name}.xml" "${CMAKE_CURRENT_SOURCE_DIR}/cli")
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT "ASSAY_BIN=${PROJECT_BINARY_DIR}/bin;PYTEST_DISABLE_PLUGIN_AUTOLOAD=1")
endfunction()
assay_add_pytest(cli.cpu cpu "not gpu")
assay_add_pytest(cli.gpu gpu gpu)
