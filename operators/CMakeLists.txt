assay_glob_sources(sources ${ASSAY_OPERATORS})
add_library(assay_operator_library SHARED ${sources})
assay_configure(assay_operator_library)
set_target_properties(assay_operator_library PROPERTIES OUTPUT_NAME assay_operators)
target_link_libraries(assay_operator_library PUBLIC assay_harness)

# The specs register themselves when the library is loaded, so a program must keep it even if it names no symbol.
add_library(assay_operators INTERFACE)
add_library(Assay::operators ALIAS assay_operators)
target_link_libraries(assay_operators INTERFACE "$<LINK_LIBRARY:ASSAY_KEEP,assay_operator_library>")

add_executable(assay "${PROJECT_SOURCE_DIR}/harness/cli/main.cpp")
assay_configure(assay)
target_link_libraries(assay PRIVATE assay_operators)
