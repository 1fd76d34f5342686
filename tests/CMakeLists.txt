find_package(GTest REQUIRED)
add_library(assay_gtest STATIC "${PROJECT_SOURCE_DIR}/harness/gtest/suite.cpp")
assay_configure(assay_gtest)
target_link_libraries(assay_gtest PUBLIC assay_harness GTest::gtest)

# The checks of the shipped operators, one gtest each.
add_executable(assay_tests checks_main.cpp)
assay_configure(assay_tests)
target_link_libraries(assay_tests PRIVATE assay_gtest assay_operators)

# The harness's own tests, and each operator's known faults and errors.
assay_glob_sources(sources harness operators)
add_executable(assay_unit_tests unit_main.cpp ${sources})
assay_configure_with_torch(assay_unit_tests)
target_link_libraries(assay_unit_tests PRIVATE assay_gtest assay_operators)

# Stands in for the driver's management library.
add_library(assay_fake_nvml MODULE fake_nvml.cpp)
assay_configure(assay_fake_nvml)
add_dependencies(assay_unit_tests assay_fake_nvml)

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

foreach(op IN LISTS ASSAY_OPERATORS)
  assay_add_operator_entries(${op} ${op} assay assay_tests)
  assay_add_gtest(${op}.mutation.cpu cpu assay_mutation "${op}.*/cpu")
endforeach()

assay_add_entry(golden.files "cpu;golden" $<TARGET_FILE:assay> golden verify --files-only)
assay_add_gtest(unit.cpu cpu assay_unit_tests "-*/cuda*")
assay_add_gtest(unit.gpu gpu assay_unit_tests "*/cuda*")
list(JOIN ASSAY_OPERATORS ".*:" scored_above)
assay_add_gtest(mutation.cpu cpu assay_mutation "-${scored_above}.*:*/cuda")
assay_add_gtest(mutation.gpu gpu assay_mutation "*/cuda")

# Each tool must see a fault that was planted for it.
set(sanitize bash "${PROJECT_SOURCE_DIR}/cmake/suite/sanitize.sh")
set(variants $<TARGET_FILE:assay_variants>)
assay_add_entry(planted.memcheck sanitize ${sanitize} faulty memcheck ${variants} matmul/odd --candidate wrong_gpu_reads_past_end --precision fp32)
assay_add_entry(planted.racecheck sanitize ${sanitize} faulty racecheck ${variants} softmax/odd --candidate wrong_gpu_missing_barrier --precision fp32)
assay_add_entry(planted.initcheck sanitize ${sanitize} faulty initcheck ${variants} matmul/odd --candidate wrong_gpu_dirty_workspace --precision fp32)
assay_add_entry(planted.synccheck sanitize ${sanitize} faulty synccheck ${variants} fragile/middle --candidate bad_barrier)

# The commands and the Python package, as a user runs them.
function(assay_add_pytest name labels folder marks)
  assay_add_entry(${name} "${labels}" "${PROJECT_BINARY_DIR}/bin/assay-python" -B -m pytest -q -p no:cacheprovider
    -m "${marks}" "--junitxml=${PROJECT_BINARY_DIR}/junit/${name}.xml" "${CMAKE_CURRENT_SOURCE_DIR}/${folder}")
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT "ASSAY_BIN=${PROJECT_BINARY_DIR}/bin;PYTEST_DISABLE_PLUGIN_AUTOLOAD=1")
endfunction()
foreach(folder cli report nn judge outside)
  assay_add_pytest(${folder}.cpu cpu ${folder} "not gpu and not extra and not timed")
endforeach()
assay_add_pytest(timed.cpu "cpu;bench" . "timed and not gpu")
# The longest entry starts first, so that a parallel run does not end on one core.
set_tests_properties(judge.cpu PROPERTIES COST 1000)
assay_add_pytest(cli.gpu gpu cli gpu)
foreach(folder report nn judge outside)
  assay_add_pytest(${folder}.cuda cuda_tools ${folder} gpu)
endforeach()
# These need `scripts/setup --extras` and take minutes, so they are skipped unless ASSAY_EXTRAS is set.
assay_add_pytest(extras extra . extra)
set_tests_properties(extras PROPERTIES TIMEOUT 3600 PROCESSORS 2)
