add_executable(assay_bench main.cpp)
assay_configure(assay_bench)
target_link_libraries(assay_bench PRIVATE assay_operators)
