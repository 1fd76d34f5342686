set(parts "")
foreach(folder common ${ASSAY_OPERATORS})
  assay_add_objects(assay_kernels_${folder} FOLDER ${folder})
  list(APPEND parts assay_kernels_${folder})
endforeach()

assay_assemble(assay_kernels STATIC ${parts})
assay_export(assay_kernels kernels kernels)
target_link_libraries(assay_kernels PUBLIC CUDA::cudart)
