#!/usr/bin/env bash
# Runs a command with only the GPU that ctest has allotted to it.
if [[ ${CTEST_RESOURCE_GROUP_0_GPUS:-} =~ ^id:([0-9]+), ]]; then
  card=${BASH_REMATCH[1]}
  if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    IFS=, read -ra visible <<<"$CUDA_VISIBLE_DEVICES"
    card=${visible[card]:-}
  fi
  export CUDA_VISIBLE_DEVICES=$card
fi
exec "$@"
