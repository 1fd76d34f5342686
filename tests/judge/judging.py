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


def own_problem(folder, model, inputs, init_inputs=""):
    """For `judge`, in place of a problem's name."""
    functions = f"def get_inputs():\n    return [{inputs}]\ndef get_init_inputs():\n    return [{init_inputs}]\n"
    written(folder, model.replace("class ModelNew(Model)", "class Model(nn.Module)") + functions, "own.py")
    return folder / "own"
