"""Shrinks the errors of a failed output to a picture."""

import torch
from torch import Tensor
from torch.nn import functional

from assay.checking.report import HeatMap

MOST_CELLS = 64


def heat_map(name: str, actual: Tensor, truth: Tensor, allowed: Tensor | None) -> HeatMap:
    values = actual.to(truth.device).double()
    error = (values - truth).abs_().float().nan_to_num_(torch.inf, torch.inf)
    error.masked_fill_((values == truth) | ~(values.isfinite() | truth.isfinite()), 0)
    ratios = torch.where(error == 0, 0, error / (0 if allowed is None else allowed))
    rows = ratios.reshape(-1, ratios.shape[-1] if ratios.dim() else 1)
    cells = functional.adaptive_max_pool2d(rows[None], (min(len(rows), MOST_CELLS), min(rows.shape[1], MOST_CELLS)))
    return HeatMap(name, tuple(actual.shape), cells[0].tolist())
