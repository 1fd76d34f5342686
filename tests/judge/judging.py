import json
from pathlib import Path

from conftest import run

PROBLEMS = Path(__file__).parent / "problems"
IMPORTS = "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"


def written(folder, code, name="submission.py"):
    (folder / name).write_text(IMPORTS + code)
    return folder / name


def judge(folder, problem, code, *options, exit_code=None, device="cpu", **settings):
    arguments = (PROBLEMS / f"{problem}.py", written(folder, code), "--json", "--device", device, *options)
    finished = run("assay-judge", *arguments, code=exit_code, **settings)
    assert finished.returncode in (0, 1), finished.stderr
    result = json.loads(finished.stdout)
    assert result["passed"] == (finished.returncode == 0)
    return result
