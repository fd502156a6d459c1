"""A slide's predictions as pictures, and as outlines for QuPath."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageColor

from histozoo.api.contracts import Array, Predictions
from histozoo.data.files import write_bytes
from histozoo.data.slides.pictures import Tiled, class_map, heat_map, sheet
from histozoo.harness.regions import write_regions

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
    regions = [(corners[codes == at], classes[at], ImageColor.getrgb(colours[at])) for at in shown]
    write_regions(base.with_name(f"{base.name}.geojson"), slide, regions)
