assay_glob_sources(sources ${ASSAY_OPERATORS})
set(specs ${sources})
list(FILTER specs INCLUDE REGEX "/spec\\.cpp$")
list(REMOVE_ITEM sources ${specs})

# The operators on tensors, and as torch.ops.assay. This is all that the PyTorch modules load.
add_library(assay_bindings SHARED ${sources})
assay_configure_with_torch(assay_bindings)
assay_export(assay_bindings bindings harness)
target_link_libraries(assay_bindings PUBLIC assay_core)

add_library(assay_operator_library SHARED ${specs})
assay_configure(assay_operator_library)
assay_export(assay_operator_library operator_library harness)
set_target_properties(assay_operator_library PROPERTIES OUTPUT_NAME assay_operators)
target_link_libraries(assay_operator_library PUBLIC assay_bindings assay_harness)

# The specs register themselves when the library is loaded, so a program must keep it even if it names no symbol.
add_library(assay_operators INTERFACE)
assay_export(assay_operators operators harness)
target_link_libraries(assay_operators INTERFACE "$<LINK_LIBRARY:ASSAY_KEEP,Assay::operator_library>")

add_executable(assay "${PROJECT_SOURCE_DIR}/harness/cli/main.cpp")
assay_configure(assay)
target_link_libraries(assay PRIVATE assay_operators)
