#!/usr/bin/env bash
# Runs checks under one tool of compute-sanitizer, on bare allocations.
# Usage: sanitize.sh clean|faulty TOOL PROGRAM CHECK_ARGUMENTS...
# `clean` passes if the checks pass and the tool finds nothing. `faulty` passes if the tool finds something.
set -uo pipefail
expectation=$1 tool=$2 program=$3
shift 3
found_errors=99

"$program" bench --device cuda --benchmark_list_tests=true >/dev/null || exit
sanitizer=$(command -v compute-sanitizer || command -v "${CUDA_HOME:-/usr/local/cuda}/bin/compute-sanitizer") || {
  echo "assay: 1 skipped: compute-sanitizer is not installed"
  [[ ${ASSAY_REQUIRE_GPU:-0} == 0 ]] || exit 1
  echo "assay: every selected test was skipped"
  exit 0
}

# synccheck fails a launch when its table of mbarriers overflows. Its own size, and 64, are too small for lstm's clusters.
options=()
if [[ $tool == synccheck ]]; then
  options=(--num-cuda-barriers 4096)
elif [[ $tool == initcheck ]]; then
  export ASSAY_CLEAR_PRODUCTS=1 # See operators/common/products.cpp.
fi

"$sanitizer" --tool "$tool" "${options[@]}" --error-exitcode "$found_errors" --print-limit 5 \
  "$program" check "$@" --device cuda --family normal --bare
status=$?
if [[ $expectation == faulty ]]; then
  [[ $status -eq $found_errors ]]
else
  exit "$status"
fi
