# For a project that holds this folder's files at its root. The repository variable ASSAY_REPOSITORY names Assay's
# repository, as owner/name. GPU_RUNNER is the label of a GPU runner; without it, the CPU checks run alone.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ${{ !github.event.pull_request.head.repo.fork && vars.GPU_RUNNER || 'ubuntu-24.04' }}
    timeout-minutes: 60
    env:
      ASSAY_REQUIRE_GPU: ${{ !github.event.pull_request.head.repo.fork && vars.GPU_RUNNER && '1' || '0' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.ASSAY_REPOSITORY }}
          path: assay
      - name: Install Assay
        run: assay/scripts/install "$RUNNER_TEMP/assay"
      - name: Build
        run: |
          CUDACXX=$(sed -n 's/^nvcc=//p' ~/.cache/assay/tools.env)
          export CUDACXX
          cmake -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_CUDA_ARCHITECTURES="80;90" -DCMAKE_PREFIX_PATH="$RUNNER_TEMP/assay"
          cmake --build build --parallel 2
      - name: Check
        run: ctest --test-dir build --output-on-failure
      - name: Report
        run: |
          cmake --build build --target rms_norm_report
          cat build/rms_norm_report_files/summary.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: report
          path: build/rms_norm_report_files
