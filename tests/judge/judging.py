import json
from pathlib import Path

from warm_judge import run_judge

PROBLEMS = Path(__file__).parent / "problems"
IMPORTS = "import torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"


def written(folder, code, name="submission.py"):
    (folder / name).write_text(IMPORTS + code)
    return folder / name


def judge(folder, problem, code, *options, exit_code=None, device="cpu", **settings):
    arguments = (PROBLEMS / f"{problem}.py", written(folder, code), "--json", "--device", device, *options)
    finished = run_judge(*arguments, **settings)
    assert finished.returncode in ((0, 1) if exit_code is None else (exit_code,)), finished.stdout + finished.stderr
    result = json.loads(finished.stdout)
    assert result["passed"] == (finished.returncode == 0)
    return result
