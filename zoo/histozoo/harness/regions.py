"""Predicted patches, joined into outlines for QuPath."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from histozoo.api.contracts import Array
from histozoo.data.files import write_text
from histozoo.data.slides.outlines import to_qupath
from histozoo.data.slides.pictures import Tiled


def write_regions(path: Path, slide: Tiled, regions: Iterable[tuple[Array, str, tuple[int, ...]]]) -> None:
    """Each is its patches' corners, a name and a colour."""
    found = [
        feature
        for corners, name, colour in regions
        if len(corners)
        for feature in to_qupath(_area(slide, corners), name, slide.grid.slide.bounds, colour)["features"]
    ]
    write_text(path, json.dumps({"type": "FeatureCollection", "features": found}))


def _area(slide: Tiled, corners: Array) -> Any:
    """Where patches overlap, each stands for its middle, so that no two classes do."""
    grid, origin = slide.grid, slide.corners.min(axis=0)
    step, side = np.array(grid.step), np.minimum(grid.step, grid.extent)
    first = last = np.rint((corners - origin) / step).astype(int)
    if side[0] == step[0]:
        first, last = map(np.array, zip(*_runs(first), strict=True))
    starts = origin + (grid.extent - side) / 2
    boxes = np.rint(np.c_[starts + first * step, starts + (last + side / step) * step])
    left, top, width, height = grid.slide.bounds
    boxes = boxes.clip([left, top] * 2, [left + width, top + height] * 2)
    return shapely.union_all(shapely.box(*boxes.T)).simplify(0)


def _runs(cells: Array) -> Iterator[tuple[Array, Array]]:
    """The first and last of cells that lie side by side. Joining boxes is what takes the time."""
    cells = cells[np.lexsort(cells.T)]
    ends = np.flatnonzero((np.diff(cells, axis=0) != (1, 0)).any(axis=1))
    return zip(cells[np.r_[0, ends + 1]], cells[np.r_[ends, -1]], strict=True)
