"""Which of many results is the one that gets the verdict."""

import math

import pytest
import torch

from assay.judge.worker.distances import distance
from assay.judge.worker.tiles import Tiling

INF, NAN = math.inf, math.nan


@pytest.mark.parametrize(
    ("result", "standard", "expected"),
    [
        ([1, 3, 2], [1, 3, 2], 0),
        ([1, 3, 3], [1, 3, 2], 1 / 4),
        ([1, 3, 1], [1, 3, 2], 1 / 4),
        ([1, 3, NAN], [1, 3, 2], INF),
        ([1, 3, -INF], [1, 3, 2], INF),
        ([1, 3, 2], [1, 3, INF], INF),
        ([1, 3, 2], [1, 3, NAN], INF),
        ([1, 3, -INF], [1, 3, INF], INF),
        ([INF, 3, 4], [INF, 3, 3], 1 / 5),
        ([NAN, 3, 2], [NAN, 3, 3], 1 / 5),
        ([0, 0, -0.0], [0, 0, 0], 0),
    ],
)
def test_a_distance_is_relative_to_the_element_and_the_mean(result, standard, expected):
    pair = (torch.tensor(values, dtype=torch.float32) for values in (result, standard))
    assert distance(*pair) == pytest.approx(expected)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("sample", "start"), [(5, 4), (11, 8), (13, 12)])
def test_the_farthest_tile_holds_the_odd_sample(axis, sample, start):
    first = torch.arange(1.0, 13).view(4, 3)
    output = first.repeat(4, 1)[:14] + 1e-4 * torch.arange(14.0)[:, None]
    output[sample, 1] += 5
    tiles = Tiling([axis], [axis], batch=14, samples=4).tiles([output.movedim(0, axis)])
    assert list(tiles) == [0, start]
    first[sample - start, 1] += 5
    torch.testing.assert_close(tiles[start][0], first.movedim(0, axis), atol=0.01, rtol=0)
