name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v4
      - name: Make room for PyTorch
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android
      - uses: actions/cache@v4
        with:
          path: ~/.cache/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: junit-cpu
          path: build/junit

  gpu:
    # Set the repository variable GPU_RUNNER to the runner's label. Code from forks never reaches that machine.
    if: ${{ vars.GPU_RUNNER != '' && !github.event.pull_request.head.repo.fork }}
    runs-on: ${{ vars.GPU_RUNNER }}
    timeout-minutes: 90
    env:
      ASSAY_REQUIRE_GPU: "1"
    steps:
      - uses: actions/checkout@v4
      - name: Test, on as many cards as there are
        run: scripts/test -L 'gpu|sanitize|cuda_tools' --parallel 8
      - name: Benchmark
        run: build/bin/assay-python -m assay.bench --benchmark_out=build/report/results.json
      - name: Report, and compare with the committed results
        run: |
          build/bin/assay-report build/report/results.json -o build/report >>"$GITHUB_STEP_SUMMARY"
          build/bin/assay-report --against bench/results/h100.json build/report/results.json >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: |
            build/report
            build/junit
