"""From fields to the table of their blocks. A field is cut whole, at its own pixels."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, count
from histozoo.api.tiling import Tiling
from histozoo.data.cells import clean_labels, refuse
from histozoo.data.images import MAX_PIXELS
from histozoo.data.slides.cohort import CONTEXT, annotation_paths, for_each, joined, patch_table
from histozoo.data.slides.grid import lay_grid
from histozoo.data.slides.pictures import Canvas, Tiled
from histozoo.data.slides.tissue import read_overview

if TYPE_CHECKING:
    from histozoo.data.loading import Reading

_LEAST_PX = 8
_UNSURE = "its columns and rows could count from 0 or 1. Give x and y in pixels."
Cut = tuple[pd.DataFrame, dict[str, Tiled], Tiling]


def cut_marked(table: pd.DataFrame, source: str, root: Path | None, how: Reading, notes: list[str]) -> Cut:
    """A row a field, with its mask or outlines."""
    tiling = _native(how)
    refuse(
        table, table["annotation"] == "", source, "annotation", "is empty, and the field has no other labels."
    )
    table = table.assign(annotation=annotation_paths(table, root)).sort_values("id")

    def cut(row: dict[str, Any]) -> tuple[Tiled, pd.DataFrame]:
        field = cut_field(row["path"], tiling, np.zeros(2, int))
        labels = how.marking.labels(row["annotation"], field.grid, field.cells, field.corners)
        return field, patch_table(row, field, labels)

    fields = for_each({row["id"]: row for row in table.to_dict("records")}, cut, how.each, "fields")
    blocks = joined([own for _, own in fields.values()])
    blocks["label"] = clean_labels(blocks[["label"]], source, notes)["label"]
    if bare := (blocks["label"] == "").sum():
        notes.append(
            f"{count(bare, 'block')} unmarked, and neither trained on nor scored. "
            "If a mask's 0 is a class, name it with --mask-classes."
        )
    return blocks, {name: field for name, (field, _) in fields.items()}, tiling


def cut_listed(table: pd.DataFrame, by_cell: bool, source: str, how: Reading, notes: list[str]) -> Cut:
    """A row a block. Those of the grid that are not listed are cut too, for the correctors.

    `by_cell` says that `x` and `y` were headed as columns and rows.
    """
    if (table[["x", "y"]] % 1 == 0.5).all(axis=None):  # centres, where pixels count from 0
        table = table.assign(x=table["x"] + 0.5, y=table["y"] + 0.5)
    for column in ("x", "y"):
        is_whole = (table[column] >= 0) & (table[column] % 1 == 0)
        refuse(table.assign(position=""), ~is_whole, source, "position", "must be whole numbers, 0 or more.")
    refuse(table, table.duplicated(["id", "x", "y"]), source, "id", "has this position twice. Keep one row.")
    for column in table.columns.intersection([*CONTEXT, "slide_label"]):
        differs = table[column] != table.groupby("id")[column].transform("first")
        refuse(
            table, differs, source, column, "differs from an earlier row of that field, which stays whole."
        )
    places, tiling, from_one = _corners(table[["x", "y"]].to_numpy(np.int64), by_cell, how, source, notes)
    table = table.assign(x=places[:, 0], y=places[:, 1])

    def cut(own: pd.DataFrame) -> tuple[Tiled, pd.DataFrame]:
        listed = own[["x", "y"]].to_numpy()
        field = cut_field(own["path"].iloc[0], tiling, listed.min(axis=0) % tiling.stride)
        if (beyond := (listed + tiling.patch_px > field.grid.slide.size).any(axis=1)).any():
            (width, height), line = field.grid.slide.size, f"{own.index.name} {own.index[beyond][0]}"
            raise InputError(
                f"the block of {line} reaches over its edge, at {width} by {height} px. Blocks are taken to "
                f"be {tiling.patch_px} px (--patch-px), with x across and y down"
            )
        if ((listed - field.corners[0]) % tiling.stride).any():  # they lie on no grid
            corners = np.unique(listed, axis=0)
            field = replace(field, corners=corners, cells=corners // tiling.stride)
        labels = dict(zip(map(tuple, listed.tolist()), own["label"], strict=True))
        row: Any = own.iloc[0].to_dict()
        return field, patch_table(row, field, [labels.get(tuple(at), "") for at in field.corners.tolist()])

    fields = for_each(dict(list(table.groupby("id"))), cut, how.each, "fields")
    blocks = joined([own for _, own in fields.values()])
    has_room = table.groupby("id")[["x", "y"]].max() < blocks.groupby("slide")[["x", "y"]].max()
    if from_one and has_room.all(axis=None):
        raise InputError(f"{source}: {_UNSURE}")  # they would fit one block further on as well
    if bare := (blocks["label"] == "").sum():
        notes.append(f"Blocks with no label, which are predicted but not trained on or scored: {bare:,}.")
    return blocks, {name: field for name, (field, _) in fields.items()}, tiling


def _native(how: Reading) -> Tiling:
    for flag in sorted({"mpp", "tissue"} & set(how.typed)):
        if getattr(how.tiling, flag) not in ("native", "all"):
            raise InputError(f"Fields are cut whole, at their own pixels. Leave out --{flag}.")
    return replace(how.tiling, mpp="native", tissue="all", background_ratio=None)


def _corners(
    places: Array, by_cell: bool, how: Reading, source: str, notes: list[str]
) -> tuple[Array, Tiling, bool]:
    """Top-left pixels, from those or from centres, or from columns and rows. Either may count from 1.

    Last comes whether it took columns and rows to count from 1.
    """
    tiling, first = _native(how), places.min(axis=0)
    step = int(np.gcd.reduce((places - first).ravel()))
    if by_cell or places.max() < 4 * max(len(np.unique(along)) for along in places.T):
        if first.min() > 1:
            raise InputError(f"{source}: {_UNSURE}")
        notes.append(f"Positions are taken as columns and rows, counted from {first.min()}.")
        return (places - first.min()) * tiling.stride, tiling, first.min() == 1
    if step < _LEAST_PX:
        return places, tiling, False
    # Blocks touch, unless only every second or third of the usual size is listed.
    is_usual = "patch_px" in how.typed or (step % tiling.patch_px == 0 and how.has_own_size)
    size = tiling.patch_px if is_usual else step
    tiling = replace(tiling, patch_px=size, stride_px=size if step % size == 0 else step)
    if (first % step == size // 2).all():
        notes.append("Positions are taken as the centres of blocks.")
        return places - size // 2, tiling, False
    return places - (first % step == 1).all(), tiling, False


def cut_field(path: str, tiling: Tiling, origin: Array) -> Tiled:
    """Whole blocks only: what is left over at the right and the bottom is not used."""
    grid = lay_grid(path, tiling)
    if np.prod(size := grid.slide.size) > MAX_PIXELS:
        raise InputError(
            f"over the limit of {MAX_PIXELS:,} pixels for a field. A whole slide needs a label of its own"
        )
    across, down = (np.subtract(size, origin) - tiling.patch_px) // tiling.stride + 1
    if min(across, down) < 1:
        raise InputError(
            f"at {size[0]} by {size[1]} px, it holds no block of {tiling.patch_px} px. Lower --patch-px"
        )
    cells = np.indices((down, across)).reshape(2, -1).T[:, ::-1]
    return Tiled(grid, Canvas.of(read_overview(grid)), None, None, cells, origin + cells * tiling.stride)
