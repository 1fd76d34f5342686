# Read by ctest when it starts: describes this machine's GPUs, unless a resource file is given. A card has one slot.
# Its id is its place among the visible cards. Without a GPU there is still one, so that the entries run and skip.
if(NOT CTEST_RESOURCE_SPEC_FILE)
  if(DEFINED ENV{CUDA_VISIBLE_DEVICES})
    string(REGEX MATCHALL "[^,]+" assay_cards "$ENV{CUDA_VISIBLE_DEVICES}")
  else()
    execute_process(COMMAND nvidia-smi --list-gpus OUTPUT_VARIABLE assay_cards ERROR_QUIET)
    string(REGEX MATCHALL "GPU [0-9]+:" assay_cards "${assay_cards}")
  endif()
  list(LENGTH assay_cards assay_count)
  set(assay_cards "{\"id\": \"0\"}")
  while(assay_count GREATER 1)
    math(EXPR assay_count "${assay_count} - 1")
    string(APPEND assay_cards ", {\"id\": \"${assay_count}\"}")
  endwhile()
  get_filename_component(CTEST_RESOURCE_SPEC_FILE Testing/gpus.json ABSOLUTE)
  file(WRITE "${CTEST_RESOURCE_SPEC_FILE}"
    "{\"version\": {\"major\": 1, \"minor\": 0}, \"local\": [{\"gpus\": [${assay_cards}]}]}\n")
endif()
