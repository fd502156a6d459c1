"""The labels of stored patches, from their slides' outlines."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, some
from histozoo.data.slides.cohort import annotation_paths, for_each, outlines_on
from histozoo.data.slides.lesions import choose_lesions, class_outside, labels_of
from histozoo.data.slides.outlines import Outline
from histozoo.data.slides.slide import open_slide, stamp
from histozoo.data.stored.files import FeatureFile

if TYPE_CHECKING:
    from histozoo.data.loading import Context


def label_patches(
    slides: pd.DataFrame, files: Sequence[FeatureFile], parts: Sequence[pd.DataFrame], context: Context
) -> tuple[Array, str | None]:
    """With the class of tissue outside the outlines. Each slide has a file, and a part with its patches."""
    root, how, notes = context.root, context.how, context.notes
    if not any(paths := annotation_paths(slides, root)):
        return np.full(sum(map(len, parts)), "", dtype=object), None
    listed = zip(slides.assign(annotation=paths).to_dict("records"), files, parts, strict=True)
    rows = {row["id"]: row | {"file": file, "corners": part.filter(["x", "y"])} for row, file, part in listed}
    labels = {slide: row["label"] for slide, row in rows.items()}
    outlines = for_each(rows, _outlines, how.each)
    lesions = choose_lesions(outlines, labels, how.tiling.outlines, notes, how.shares_outlines)
    outside, found, steps = class_outside(labels, lesions), [], set()
    for slide, row in rows.items():
        corners, side = row["corners"].to_numpy(), row["file"].extent
        if slide in lesions and not side:
            steps.add(side := _step(corners, row["file"]))
        found.append(labels_of(lesions.get(slide), corners, (side, side), row["label"], outside, how.tiling))
    if steps:
        notes.append(
            "The files do not state the patches' size, so patches are taken to touch: "
            f"{some(sorted(steps))} px at level 0."
        )
    return np.concatenate(found), outside


def _outlines(row: dict[str, Any]) -> list[Outline]:
    if not row["annotation"]:
        return []
    if not os.path.exists(row["path"]):
        raise InputError(
            "its outlines need the slide's own file, for its size and bounds. "
            "Give that as its path, or remove the annotation column"
        )
    if row["corners"].empty:
        raise InputError(f"{row['file'].path} has no coords, so no outline can label its patches")
    slide = open_slide(row["path"], stamp(row["path"]))
    if (row["corners"].to_numpy() > slide.size).any():
        raise InputError(f"the coords in {row['file'].path} reach outside it. Are they another slide's?")
    return outlines_on(slide, row["annotation"])


def _step(corners: Array, file: FeatureFile) -> int:
    """To the nearest patch, not the nearest column: CLAM starts a new grid for each piece of tissue."""
    from scipy.spatial import KDTree

    if len(corners) < 2:
        raise InputError(f"{file.path} has one patch and no patch_size_level0, so its size is not known.")
    return int(np.median(KDTree(corners).query(corners, [2], p=np.inf)[0]))
