"""A few samples, repeated to fill the problem's batch: the submission meets its own shape, and the truth is small."""

from dataclasses import dataclass

import torch

from assay._bridge import Tensors
from assay.checking.batches import Axes, with_batch
from assay.judge.worker.distances import Farthest, same_bits


@dataclass(frozen=True)
class Tiling:
    input_axes: Axes
    output_axes: Axes
    batch: int
    samples: int

    def spread(self, inputs: Tensors) -> Tensors:
        return with_batch(inputs, self.input_axes, self.batch)

    def tiles(self, outputs: Tensors) -> dict[int, Tensors]:
        """By their first samples: the first tile of the outputs, and those that differ most from it, if any does."""
        axes = [axis or 0 for axis in self.output_axes]
        if [out.shape[axis : axis + 1] for out, axis in zip(outputs, axes, strict=False)] != [(self.batch,)] * len(
            outputs
        ):
            return {0: outputs}

        def part(start: int, count: int) -> Tensors:
            return [output.narrow(axis, start, count) for output, axis in zip(outputs, axes, strict=False)]

        first, farthest, rest = part(0, self.samples), Farthest(), self.batch - self.samples
        if not all(map(same_bits, part(0, rest), part(self.samples, rest))):
            for start in range(self.samples, self.batch, self.samples):
                tile = part(start, count := min(self.samples, self.batch - start))
                if count < self.samples:
                    # The first tile makes up for what the last one lacks.
                    halves = zip(tile, part(count, self.samples - count), axes, strict=False)
                    tile = [torch.cat([own, lent], axis) for own, lent, axis in halves]
                farthest.offer(start, tile, first)
        return {0: first} | farthest.results

    def explain(self, start: int) -> str:
        """For a report on the tile from this sample on."""
        last = min(start + self.samples, self.batch) - 1
        counted = f", and an index counts from sample {start}" if start else ""
        return f"the batch repeats {self.samples} samples; this is for samples {start} to {last}{counted}"
