"""How tensors pass from one process to the other."""

from pathlib import Path
from typing import Any

import torch
from torch.utils.serialization import config

from assay.judge.job import BadCall


def hand_over(values: Any, path: Path) -> None:
    try:
        # The other process may still have the last file of this name mapped.
        path.unlink(missing_ok=True)
        with config.patch("save.compute_crc32", False):  # type: ignore[attr-defined]
            torch.save(values, path)
    except (OSError, RuntimeError) as error:
        raise BadCall(f"cannot write to {path.parent}; set TMPDIR to a disk with more room") from error
