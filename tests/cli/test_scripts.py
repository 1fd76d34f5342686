"""What the scripts share."""

import os
import subprocess

from conftest import ROOT


def test_openmp_settings_leave_the_build_parallel():
    def jobs(**settings):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")} | settings
        command = ["bash", "-c", "source scripts/common.sh && build_jobs"]
        return int(subprocess.check_output(command, cwd=ROOT, env=environment))

    assert jobs(OMP_NUM_THREADS="1") == jobs(OMP_THREAD_LIMIT="1") == jobs() >= 1
