find_package(GTest REQUIRED)

function(assay_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;OBJECTS")
  list(TRANSFORM arg_OBJECTS REPLACE ".+" "$<TARGET_OBJECTS:\\0>")
  add_executable(${name} ${arg_SOURCES} ${arg_OBJECTS})
  assay_configure(${name})
  target_link_libraries(${name} PRIVATE assay_operators GTest::gtest)
endfunction()

assay_add_objects(assay_harness_gtest FOLDER "${PROJECT_SOURCE_DIR}/harness/gtest" TORCH USES GTest::gtest)

# The checks of the shipped operators, one gtest each.
assay_add_program(assay_tests SOURCES checks_main.cpp OBJECTS assay_harness_gtest)

# Each operator's known faults and errors, its wrong and honest variants, and the harness's own tests.
if(ASSAY_OPERATOR)
  set(tested ${ASSAY_OPERATOR})
  set(unit_tests assay_operator_tests)
  assay_add_objects(assay_operator_tests SOURCES operators/${tested}_test.cpp TORCH USES GTest::gtest)
  assay_add_objects(assay_variant_objects SOURCES variants/${tested}.cpp variants/variant.cpp TORCH HOT)
else()
  set(tested ${ASSAY_OPERATORS})
  set(unit_tests assay_operator_tests assay_harness_tests)
  assay_add_objects(assay_operator_tests FOLDER operators TORCH USES GTest::gtest)
  assay_add_objects(assay_harness_tests FOLDER harness TORCH USES GTest::gtest assay::json)
  assay_add_objects(assay_variant_objects FOLDER variants TORCH HOT)
endif()
assay_add_program(assay_unit_tests SOURCES unit_main.cpp OBJECTS ${unit_tests} assay_harness_gtest)

# The variants are scored by assay_mutation, and open to the command line in assay_variants.
assay_add_program(assay_variants SOURCES "${PROJECT_SOURCE_DIR}/operators/main.cpp" OBJECTS assay_variant_objects)
assay_add_objects(assay_mutation_score SOURCES mutation_test.cpp TORCH USES GTest::gtest)
list(JOIN tested "," shipped)
target_compile_definitions(assay_mutation_score PRIVATE "ASSAY_SHIPPED_OPERATORS=\"${shipped}\"")
assay_add_program(assay_mutation OBJECTS assay_mutation_score assay_variant_objects assay_harness_gtest)

# The published score takes 20 seeds. A change that breaks a variant shows on few.
function(assay_add_cpu_mutation name filter)
  assay_add_gtest(${name} cpu assay_mutation "${filter}")
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT ASSAY_MUTATION_SEEDS=3)
endfunction()

foreach(op IN LISTS tested)
  assay_add_operator_entries(${op} ${op} assay assay_tests)
  assay_add_cpu_mutation(${op}.mutation.cpu "${op}.*/cpu")
endforeach()
list(JOIN tested ".*:" scored_above)
assay_add_cpu_mutation(mutation.cpu "-${scored_above}.*:*/cuda")
assay_add_gtest(unit.cpu cpu assay_unit_tests "-*/cuda*")
assay_add_gtest(unit.gpu gpu assay_unit_tests "*/cuda*")
if(ASSAY_OPERATOR)
  file(STRINGS variants/${tested}.cpp gpu_variants REGEX "on_gpu")
endif()
if(gpu_variants OR NOT ASSAY_OPERATOR)
  assay_add_gtest(mutation.gpu gpu assay_mutation "*/cuda")
endif()
if(ASSAY_OPERATOR)
  return()
endif()

assay_add_entry(golden.files "cpu;golden" $<TARGET_FILE:assay> golden verify --files-only)

# Stands in for the driver's management library.
add_library(assay_fake_nvml MODULE fake_nvml.cpp)
assay_configure(assay_fake_nvml)
add_dependencies(assay_unit_tests assay_fake_nvml)

# Each tool must see a fault that was planted for it.
set(sanitize bash "${PROJECT_SOURCE_DIR}/cmake/suite/sanitize.sh")
set(variants $<TARGET_FILE:assay_variants>)
assay_add_entry(planted.memcheck sanitize ${sanitize} faulty memcheck ${variants} matmul/odd --candidate wrong_gpu_reads_past_end --precision fp32)
assay_add_entry(planted.racecheck sanitize ${sanitize} faulty racecheck ${variants} softmax/odd --candidate wrong_gpu_missing_barrier --precision fp32)
assay_add_entry(planted.initcheck sanitize ${sanitize} faulty initcheck ${variants} matmul/odd --candidate wrong_gpu_dirty_workspace --precision fp32)
assay_add_entry(planted.synccheck sanitize ${sanitize} faulty synccheck ${variants} fragile/middle --candidate bad_barrier)

# Kernels that a plan picks only for problems larger than the small cases. Huge scores make the attention repeat its tiles.
foreach(tool memcheck racecheck initcheck synccheck)
  set(clean sanitize ${sanitize} clean ${tool} "${PROJECT_BINARY_DIR}/bin/assay")
  assay_add_entry(triangle_attention.persistent.${tool} ${clean} triangle_attention shape=1,132,128 heads=4 part=core
    queries=190 keys=90 dtype=bfloat16 --candidate assay --family huge)
  # In 16 bits, racecheck reports races within the kernels that cuBLAS picks for this shape.
  assay_add_entry(lstm.large_batch.${tool} ${clean} lstm shape=700,3,12 hidden=280 bidirectional=true pass=step
    --candidate assay "--precision=fp32,tf32$<$<NOT:$<STREQUAL:${tool},racecheck>>:,fp16,bf16>")
  assay_add_entry(conv_transpose3d.tma.${tool} ${clean} conv_transpose3d shape=2,192,4,8,16 out_channels=136 kernel=4
    stride=2 padding=1 pass=step dtype=bfloat16 --candidate assay)
endforeach()

# The commands and the Python package, as a user runs them.
function(assay_add_pytest name labels folder marks)
  assay_add_entry(${name} "${labels}" "${PROJECT_BINARY_DIR}/bin/assay-python" -B -m pytest -q -p no:cacheprovider
    -m "${marks}" "--junitxml=${PROJECT_BINARY_DIR}/junit/${name}.xml" "${CMAKE_CURRENT_SOURCE_DIR}/${folder}")
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT "ASSAY_BIN=${PROJECT_BINARY_DIR}/bin;PYTEST_DISABLE_PLUGIN_AUTOLOAD=1")
endfunction()
foreach(folder cli report nn checking judge service outside release)
  assay_add_pytest(${folder}.cpu cpu ${folder} "not gpu and not extra and not timed")
endforeach()
assay_add_pytest(timed.cpu "cpu;bench" . "timed and not gpu")
assay_add_pytest(cli.gpu gpu cli gpu)
foreach(folder report nn checking judge outside)
  assay_add_pytest(${folder}.cuda cuda_tools ${folder} gpu)
endforeach()
# These need `scripts/setup --extras` and take minutes, so they are skipped unless ASSAY_EXTRAS is set.
assay_add_pytest(extras extra . extra)
set_tests_properties(extras PROPERTIES TIMEOUT 3600)
# The longest entries start first, so that a parallel run does not end on one core.
set_tests_properties(judge.cpu service.cpu extras outside.cpu cli.cpu PROPERTIES COST 1000)
