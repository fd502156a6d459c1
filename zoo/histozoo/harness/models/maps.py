"""A slide's predictions as pictures, and as outlines for QuPath."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import ImageColor

from histozoo.api.contracts import Array, Predictions
from histozoo.data.files import write_bytes, write_text
from histozoo.data.slides.outlines import to_qupath
from histozoo.data.slides.pictures import Tiled, class_map, heat_map, sheet

_MOST_PANELS = 16
_SIDE_PX = 1024


def write_maps(
    base: Path,
    slide: Tiled,
    patches: Predictions,
    attention: Array | None,
    about: Mapping[str, Any],
    caption: str,
) -> None:
    """Beside `base`, whose name each file's begins with."""
    corners, classes = patches.table[["x", "y"]].to_numpy(), patches.classes
    mark = " The model learnt from synthetic data." * about["data"]["synthetic"]

    def write(suffix: str, picture: Any, legend: str, key: Mapping[str, str] | None = None) -> None:
        page = sheet([(picture, caption)], legend + mark, 1, key, _SIDE_PX)
        write_bytes(base.with_name(base.name + suffix), page)

    def heat(values: Array) -> Any:
        return heat_map(slide.canvas, slide.grid, corners, values, None)

    if attention is not None:
        write(
            ".attention.jpg" if classes else ".jpg", heat(attention), "Attention, as a share of the highest."
        )
    if not classes:
        return
    background, codes = about["backgrounds"]["patch"], patches.codes
    shown = [at for at, name in enumerate(classes) if name != background or len(classes) > 2]
    colours = [about["colours"][name] for name in classes]
    if len(shown) == 1:
        write(".jpg", heat(patches.probabilities[:, shown[0]]), f"The probability of {classes[shown[0]]}.")
    else:
        common = np.argsort(-np.bincount(codes, minlength=len(classes)), kind="stable")[:_MOST_PANELS]
        key = {classes[at]: colours[at] for at in sorted(common) if (codes == at).any()}
        write(".jpg", class_map(slide.canvas, slide.grid, corners, codes, colours), "", key)
        panels = [(heat(patches.probabilities[:, at]), f"\n{classes[at]}") for at in sorted(common)]
        write_bytes(base.with_name(f"{base.name}.classes.jpg"), sheet(panels, f"Probability.{mark}"))
    areas = {at: _area(slide, corners[codes == at]) for at in shown if (codes == at).any()}
    found = [
        feature
        for at, area in areas.items()
        for feature in to_qupath(area, classes[at], slide.grid.slide.bounds, ImageColor.getrgb(colours[at]))[
            "features"
        ]
    ]
    write_text(
        base.with_name(f"{base.name}.geojson"), json.dumps({"type": "FeatureCollection", "features": found})
    )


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
