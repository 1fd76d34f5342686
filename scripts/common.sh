# shellcheck shell=bash
# Sourced by the other scripts, which then run in the checkout's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${ASSAY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/assay}

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'assay: %s\n' "$*" >&2
  exit 2
}

# The path of a tool that scripts/setup has recorded: python, nvcc, cxx, cmake, ninja, or tools: the Python of the tools.
tool() { sed -n "s/^$1=//p" "$cache/tools.env"; }

run_ctest() { "$(dirname "$(tool cmake)")/ctest" "$@"; }

# With `operator` set, that one is built alone, in a folder of its own.
operator=""
build_folder() { echo "build${operator:+-$operator}"; }

# Sets up, configures and builds. The arguments name the targets.
build() {
  scripts/setup || return
  say "Building"
  local cmake folder configure
  cmake=$(tool cmake)
  folder=$(build_folder)
  configure=("$cmake" --preset default -B "$folder" "-DASSAY_OPERATOR=$operator" ${ASSAY_WERROR:+"-DASSAY_WERROR=$ASSAY_WERROR"})
  # A build folder cannot change its tools, so one that was made with others is configured afresh.
  if ! cmp -s "$cache/tools.env" "$folder/tools.env" || [[ ! -f $folder/build.ninja ]]; then
    "${configure[@]}" --fresh || return
    cp "$cache/tools.env" "$folder/tools.env"
  elif [[ -n ${ASSAY_WERROR:-} ]]; then
    "${configure[@]}" >/dev/null || return
  fi
  "$cmake" --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(build_jobs)}" --target "$@"
}

# One for each core, but a compiler that reads LibTorch's headers needs about 1.5 GB.
build_jobs() {
  local cores
  # nproc obeys OpenMP's variables, which people set for PyTorch and not for the build.
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  awk -v cores="$cores" '/^MemTotal/ { fit = int($2 / 1500000); print (fit < 1 ? 1 : fit < cores ? fit : cores) }' /proc/meminfo
}
