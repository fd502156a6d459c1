"""Slide scores from the map of patch predictions. Nothing is fitted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import histozoo

Array = NDArray[Any]


class Mean:
    def score(self, chances: Array, slide: histozoo.Predictions) -> float:
        return chances.mean()

    def aggregate(
        self, slide: histozoo.Predictions, classes: tuple[str, ...], evidence: Mapping[str, Array]
    ) -> Array:
        """A background class gets what the likeliest other class leaves."""
        scores = {name: self.score(chances, slide) for name, chances in evidence.items()}
        rest = max(1 - max(scores.values()), 0)
        found = np.array([scores.get(name, rest) for name in classes]) + 1e-300
        return found / found.sum()


@dataclass
class TopK(Mean):
    k: int = 5

    def __post_init__(self) -> None:
        if self.k < 1:
            raise ValueError("k must be 1 or more.")

    def score(self, chances: Array, slide: histozoo.Predictions) -> float:
        return np.sort(chances)[-self.k :].mean()


class SmoothedMax(Mean):
    def score(self, chances: Array, slide: histozoo.Predictions) -> float:
        """A 3 by 3 Gaussian filter, with no confidence where there is no tissue."""
        grid = np.pad(_on_grid(chances, slide), 1)
        across = grid[:, :-2] + 2 * grid[:, 1:-1] + grid[:, 2:]
        return (across[:-2] + 2 * across[1:-1] + across[2:]).max() / 16


@dataclass
class LargestLesion(Mean):
    threshold: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise ValueError("threshold must lie between 0 and 1.")

    def score(self, chances: Array, slide: histozoo.Predictions) -> float:
        """Above 0.5 by the lesion's size, then its confidence. With none, below by the surest patch."""
        from scipy import ndimage

        grid = _on_grid(chances, slide)
        lesions, count = ndimage.label(grid > self.threshold, np.ones((3, 3)))
        if not count:
            return 0.5 * grid.max() / self.threshold
        sizes, sums = (np.bincount(lesions.ravel(), weights)[1:] for weights in (None, grid.ravel()))
        size = (sizes - 1 + sums / sizes).max()
        return 0.5 + 0.5 * size / (size + 10)


def _on_grid(chances: Array, slide: histozoo.Predictions) -> Array:
    # Empty stretches shrink to two cells, which still part their sides, so that far islands cost nothing.
    columns, rows = map(_packed, slide.cells.T)
    grid = np.zeros((rows.max() + 1, columns.max() + 1))
    np.maximum.at(grid, (rows, columns), chances)
    return grid


def _packed(numbers: Array) -> Array:
    distinct, places = np.unique(numbers, return_inverse=True)
    return np.r_[0, np.diff(distinct).clip(max=3).cumsum()][places]


@histozoo.hookimpl
def histozoo_aggregators() -> list[histozoo.Aggregator]:
    placed = ("predictions", "x", "y")
    return [
        histozoo.Aggregator(
            "smoothed-max", SmoothedMax, needs=placed, summary="The peak of the smoothed map of confidence"
        ),
        histozoo.Aggregator("mean", Mean, summary="The mean confidence of all patches"),
        histozoo.Aggregator("top-k", TopK, summary="The mean of the k most confident patches"),
        histozoo.Aggregator(
            "largest-lesion", LargestLesion, needs=placed, summary="The size of the largest connected lesion"
        ),
    ]
