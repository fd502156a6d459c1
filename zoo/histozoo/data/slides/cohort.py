"""From a table of slides to the table of their patches."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, count, some
from histozoo.api.tiling import Tiling
from histozoo.data.cells import locate, refuse
from histozoo.data.samples import Samples
from histozoo.data.slides.grid import Grid, lay_grid
from histozoo.data.slides.lesions import choose_lesions, class_outside, labels_of
from histozoo.data.slides.outlines import Outline, read_outlines
from histozoo.data.slides.pictures import Tiled
from histozoo.data.slides.slide import Slide
from histozoo.data.slides.tissue import tile

if TYPE_CHECKING:
    from histozoo.data.loading import Context

CONTEXT = ("split", "fold", "group", "site")
"""The columns that a slide or a field hands on to its patches, beside its label."""
_LEAST_INSIDE = 0.8  # of the outlines' area


def tile_cohort(table: pd.DataFrame, context: Context) -> Samples:
    source, root, how, notes, _ = context
    tiling, each = how.tiling, how.each
    if "mpp" in table:
        is_absurd = (table["mpp"] < 0.01) | (table["mpp"] > 100)
        refuse(table.astype({"mpp": str}), is_absurd, source, "mpp", "is no slide's µm/px.")
    table = table.assign(label=table["slide_label"]) if "slide_label" in table else table
    table = table[table["label"] != ""].sort_values("id")
    paths = annotation_paths(table, root)
    rows = {row["id"]: row for row in table.assign(annotation=paths).to_dict("records")}
    labels = {slide: row["label"] for slide, row in rows.items()}

    opened = for_each(rows, lambda row: _open(row, tiling), each)
    outlines = {slide: own for slide, (_, own) in opened.items()}
    lesions = choose_lesions(outlines, labels, tiling.outlines, notes, how.shares_outlines)
    background = class_outside(labels, lesions) if any(paths) else None
    if not background:
        notes.append(
            "There are no outlines, so only aggregators that learn from slide labels can run. "
            "If you have some, name them in an 'annotation' column."
        )
    slides = for_each(rows, lambda row: tile(opened[row["id"]][0], tiling, lesions.get(row["id"])), each)

    if blank := [slide for slide in slides if not len(slides[slide].cells)]:
        if len(blank) == len(slides):
            raise InputError(f"{source}: no tissue was found on any slide. To read them whole: --tissue all.")
        notes.append(f"Left out {count(len(blank), 'slide')} with no tissue: {some(blank)}.")
    if overruled := [slide for slide, (grid, _) in opened.items() if _is_overruled(grid)]:
        notes.append(f"The mpp column overrules the scale that the file states for {some(overruled, 3)}.")

    def patches(name: str) -> pd.DataFrame:
        slide, label = slides[name], labels[name]
        own = labels_of(slide.lesion, slide.corners, slide.grid.extent, label, background or "", tiling)
        return patch_table(rows[name] | {"slide_label": label}, slide, own)

    table = joined(list(each(patches, [name for name in slides if name not in blank])))
    return Samples(table, source, slides=slides, tiling=tiling, outside=background)


def annotation_paths(table: pd.DataFrame, root: Path | None) -> list[str]:
    files = table.get("annotation", pd.Series("", table.index, object))
    paths, _ = locate(files.mask(files == "", "."), root)
    return [given and path for given, path in zip(files, paths, strict=True)]


def joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    patches = pd.concat(parts, ignore_index=True)
    texts = patches.columns.difference(["x", "y", "mpp", "column", "row"])
    return patches.astype(dict.fromkeys(texts, object)).dropna(axis=1, how="all")


def for_each(
    rows: dict[str, Any], work: Callable[[Any], Any], each: Callable[..., Any], kind: str = "slides"
) -> dict[str, Any]:
    """Every slide that fails is named, not only the first. The errors of files name those themselves."""

    def attempt(row: Any) -> Any:
        try:
            return work(row)
        except InputError as error:
            return error

    found = dict(zip(rows, each(attempt, list(rows.values())), strict=True))
    errors = {slide: str(own).rstrip(".") for slide, own in found.items() if isinstance(own, InputError)}
    if faults := [f"{slide}: " * (kind != "files") + f"{why}." for slide, why in errors.items()]:
        listed = some(faults, 20, "\n  ")
        raise InputError(f"Cannot use {len(faults):,} of the {kind}. Mend or remove:\n  {listed}")
    return found


def _open(row: dict[str, Any], tiling: Tiling) -> tuple[Grid, list[Outline]]:
    grid = lay_grid(row["path"], tiling, None if pd.isna(row.get("mpp")) else row["mpp"])
    return grid, outlines_on(grid.slide, row["annotation"]) if row["annotation"] else []


def outlines_on(slide: Slide, path: str) -> list[Outline]:
    outlines = read_outlines(path, slide.size, slide.bounds)
    left, top, width, height = slide.bounds
    areas = np.array([each.area for each in outlines], object)
    inside = shapely.intersection(areas, shapely.box(left, top, left + width, top + height))
    if shapely.area(inside).sum() < _LEAST_INSIDE * shapely.area(areas).sum():
        doubt = "Were they drawn on another slide or scale?"
        raise InputError(f"the outlines in {Path(path).name} reach far outside it. {doubt}")
    return outlines


def _is_overruled(grid: Grid) -> bool:
    stated = grid.slide.mpp
    return bool(grid.slide_mpp and stated and abs(grid.slide_mpp[0] / stated[0] - 1) > 0.05)


def patch_table(row: dict[str, Any], slide: Tiled, labels: Array | list[str]) -> pd.DataFrame:
    """`row` is about the slide."""
    known = {name: row[name] for name in ("slide_label", "path", *CONTEXT) if name in row}
    (x, y), (column, line) = slide.corners.T, slide.cells.T
    ids = [f"{row['id']}@{left},{top}" for left, top in slide.corners.tolist()]
    place = {"x": x, "y": y, "column": column, "row": line, "mpp": slide.grid.mpp}
    return pd.DataFrame({"id": ids, "label": labels, "slide": row["id"], **known, **place})
