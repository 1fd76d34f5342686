"""Orders that PyTorch leaves open: of ties in topk and an unstable sort, and of all of topk with sorted=False."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from assay._bridge import Tensors
from assay.checking.pipeline import Launch
from assay.checking.watching import Watcher

GUARD = "order"
# Computed keys whose relative difference is less than this may change places by rounding.
NEAR_TIE = {"fp16": 2**-8, "bf16": 2**-5}
# With more rows than this near a tie, too little of a gradient would be left to check.
MAX_TIED_SHARE = 0.75


@dataclass(frozen=True)
class _Order:
    keys: Tensor
    axis: int
    indices: Tensor
    is_sorted: bool
    descending: bool
    # The keys are an input, so no rounding can change their order.
    is_exact: bool = False


class _Sorts(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.orders: list[_Order] = []

    def saw(self, name: str, arguments: Any, results: Any) -> None:
        parameters = {"topk": ("keys", "k", "dim", "largest", "sorted"), "sort": ("keys", "dim", "descending")}
        given = dict(zip(parameters.get(name, ()), arguments[0], strict=False)) | arguments[1]
        if name in parameters and not given.get("stable") and given["keys"].dim() and results[1].numel():
            keys, is_sorted, largest = (
                given["keys"].detach().clone(),
                given.get("sorted", True),
                given.get("largest", True),
            )
            self.orders.append(_Order(keys, given.get("dim", -1), results[1].clone(), is_sorted, largest))


def _equal(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (a.isnan() & b.isnan())


def _as_given_by(order: _Order, output: Tensor) -> _Order | None:
    """If the output is the order's indices or their start, in any shape and integer type."""
    count, rest = divmod(output.numel() * order.indices.size(order.axis), order.indices.numel())
    if output.is_floating_point() or rest or not 0 < count <= order.indices.size(order.axis):
        return None
    start = order.indices.narrow(order.axis, 0, count)
    return replace(order, indices=start) if start.equal(output.reshape(start.shape).to(start)) else None


class Orders:
    def __init__(self, run_reference: Callable[[], Tensors], inputs: Tensors, precision: str) -> None:
        self._tolerance = NEAR_TIE.get(precision, 0)
        with _Sorts() as sorts:
            self.outputs = run_reference()
        self._orders: dict[int, _Order] = {}
        self._computed: list[_Order] = []
        for order in sorts.orders:
            alike = [t for t in inputs if (t.shape, t.dtype) == (order.keys.shape, order.keys.dtype)]
            is_exact = any(bool(_equal(t.to(order.keys.device), order.keys).all()) for t in alike)
            self._computed += [] if is_exact else [order]
            for i, output in enumerate(self.outputs):
                if found := _as_given_by(order, output):
                    self._orders[i] = replace(found, is_exact=is_exact)

    def _are_near(self, a: Tensor, b: Tensor) -> Tensor:
        return _equal(a, b) | ((a.double() - b.double()).abs() <= self._tolerance * b.abs() * b.is_floating_point())

    def without_near_ties(self, upstream: Tensor) -> Tensor:
        """Zero in the rows where an honest kernel may choose other elements, and so give another gradient."""
        for order in self._computed:
            rows, count = order.keys.shape[:-1], order.indices.size(-1)
            if self._tolerance and order.axis in (-1, len(rows)) and upstream.shape[: len(rows)] == rows:
                chosen = order.keys.sort(descending=order.descending).values[..., : count + 1]
                is_tied = self._are_near(chosen[..., 1:], chosen[..., :-1]).any(-1)
                if is_tied.float().mean() <= MAX_TIED_SHARE:
                    upstream = upstream.masked_fill(is_tied.reshape(*rows, *[1] * (upstream.dim() - len(rows))), 0)
        return upstream

    def _put_in_order(self, outputs: Tensors, i: int, truth: Tensor) -> str:
        """Gives a valid output the truth's order, in place in the list. Returns why it is not valid."""
        order, shape = self._orders[i], outputs[i].shape
        keys, axis = order.keys, order.axis

        def laid_out(tensor: Tensor) -> Tensor:
            return tensor.reshape(order.indices.shape).to(keys.device)

        indices = laid_out(outputs[i]).long()
        if indices.min() < 0 or indices.max() >= keys.size(axis):
            return "holds an index that is out of range"
        if not indices.sort(axis).values.diff(dim=axis).all():
            return "names one element twice"
        if not order.is_sorted:
            places = keys.gather(axis, indices).argsort(dim=axis, descending=order.descending, stable=True)
            indices = indices.gather(axis, places)
            for j in [j for j, output in enumerate(outputs) if output.shape == shape]:
                outputs[j] = laid_out(outputs[j]).gather(axis, places).reshape(shape)
        is_tie = (_equal if order.is_exact else self._are_near)(
            keys.gather(axis, indices), keys.gather(axis, laid_out(truth))
        )
        outputs[i] = torch.where(is_tie, laid_out(truth), indices).to(outputs[i].dtype).reshape(shape)
        return "points to values that are not in order" if order.is_exact and not is_tie.all() else ""

    def _in_order(self, outputs: Tensors, truths: Tensors) -> tuple[Tensors, dict[str, str]]:
        ordered, faults = list(outputs), {}
        for i in self._orders:
            is_alike = i < len(outputs) and outputs[i].shape == truths[i].shape and not outputs[i].is_floating_point()
            if is_alike and (fault := self._put_in_order(ordered, i, truths[i])):
                faults[GUARD] = f"output {i} {fault}"
        return ordered, faults

    def own_result(self, truths: Tensors) -> Tensors:
        return self._in_order(self.outputs, truths)[0]

    def around(self, launch: Launch, truths: Tensors) -> Launch:
        def launch_in_order(is_acceptable: Callable[[Tensors], bool]) -> tuple[Tensors, dict[str, str]]:
            faults: dict[str, str] = {}

            def ordered(outputs: Tensors) -> Tensors:
                outputs, found = self._in_order(outputs, truths)
                faults.update(found)
                return outputs

            outputs, guards = launch(lambda outputs: is_acceptable(ordered(outputs)))
            return ordered(outputs), guards | faults

        return launch_in_order
