# The harness as torch.ops.assay_harness.
assay_add_objects(assay_python_bridge FOLDER bridge TORCH USES assay::json)
assay_assemble(assay_bridge MODULE assay_python_bridge)
target_link_libraries(assay_bridge PRIVATE assay_operators)
# An outer project builds it only on request: its suites and reports need no Python bridge.
if(NOT ASSAY_INSTALL AND NOT ASSAY_BUILD_TESTS)
  set_target_properties(assay_python_bridge assay_bridge PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

set(share "${PROJECT_BINARY_DIR}/share/assay")
file(CONFIGURE OUTPUT "${share}/torch_release" CONTENT "${ASSAY_TORCH_RELEASE}\n")

get_filename_component(ninja_folder "${assay_found_ninja}" DIRECTORY)
configure_file(assay-python.in "${PROJECT_BINARY_DIR}/bin/assay-python" @ONLY USE_SOURCE_PERMISSIONS)
foreach(tool report judge)
  configure_file(assay-tool.in "${PROJECT_BINARY_DIR}/bin/assay-${tool}" @ONLY USE_SOURCE_PERMISSIONS)
endforeach()

if(ASSAY_INSTALL)
  install(TARGETS assay_bridge LIBRARY DESTINATION lib)
  install(FILES "${share}/torch_release" DESTINATION share/assay)
  # A wheel holds the package and its commands in Python's own way.
  if(NOT SKBUILD)
    install(DIRECTORY assay DESTINATION share/assay/python PATTERN __pycache__ EXCLUDE)
    foreach(tool python report judge)
      install(PROGRAMS "${PROJECT_BINARY_DIR}/bin/assay-${tool}" DESTINATION bin)
    endforeach()
  endif()
endif()
