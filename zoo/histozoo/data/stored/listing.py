"""From a table of slides or patches, and files of their features, to samples."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, count, some
from histozoo.data.cells import locate, refuse
from histozoo.data.groups import with_groups
from histozoo.data.samples import Samples
from histozoo.data.slides.cohort import for_each
from histozoo.data.stored.features import gather
from histozoo.data.stored.files import FeatureFile, open_features
from histozoo.data.stored.folder import feature_files, match
from histozoo.data.stored.labels import label_patches
from histozoo.data.stored.rows import by_ids, by_position, rows_of

if TYPE_CHECKING:
    from histozoo.data.loading import Context, Reading


def list_stored(table: pd.DataFrame, context: Context) -> Samples:
    """The table's cells are clean. Its `path` is empty throughout where only `slide` names the rows."""
    source, root, how = context.source, context.root, context.how
    assert how.stored
    paths, has_paths = feature_files(how.stored), table["path"].any()
    column = "path" if has_paths or "slide" not in table else "slide"
    refuse(table, table[column] == "", source, column, "is empty.")
    written = table[column]
    full, ids = locate(table["path"], root) if has_paths else (table["path"], table["slide"])
    table = table.assign(path=full, id=ids).astype({"path": object, "id": object})
    is_placed = {"x", "y"} <= set(table)
    if is_placed and "slide" not in table and not table["id"].is_unique:
        table = table.assign(slide=table["id"])

    for column in ("slide", "path") if is_placed else ("path", "slide"):
        if column in table and (files := _of_slides(table[column], paths, how)):
            table = table.assign(file=table[column])
            if not is_placed:
                return _whole_slides(table, files, context)
            if not table["id"].is_unique:
                places = table["slide"] + "@" + table["x"].astype(str) + "," + table["y"].astype(str)
                table = table.assign(id=places.astype(object))
            table = _in_order(table, context)
            return _patches(table, *by_position(table, files), context)
    sets = [file for file in _opened(paths, how).values() if file.beside == "ids"] if has_paths else []
    if not sets:
        raise InputError(
            f"No file in {how.stored} is named after a slide of {source}. Its slides are "
            f"{some(written.unique(), 3)}; the files are {some(map(os.path.basename, paths), 3)}."
        )
    table = _in_order(table, context)
    return _patches(table, sets, by_ids(table["path"].tolist(), sets), context)


def _opened(paths: Sequence[str], how: Reading) -> dict[str, FeatureFile]:
    return for_each({path: path for path in paths}, open_features, how.each, "files")


def _of_slides(names: pd.Series, paths: Sequence[str], how: Reading) -> dict[str, FeatureFile]:
    matched = match(filter(None, names.unique()), paths, names.name == "path")
    opened = _opened(list(matched.values()), how)
    return {name: opened[path] for name, path in matched.items() if opened[path].beside != "ids"}


def _in_order(table: pd.DataFrame, context: Context) -> pd.DataFrame:
    named = table.assign(sample=table["id"])
    refuse(named, table["id"].duplicated(), context.source, "sample", "is listed twice. Keep one row.")
    return with_groups(table, context.how.group_from, context.source, context.notes).sort_values("id")


def _patches(table: pd.DataFrame, files: Sequence[FeatureFile], places: Array, context: Context) -> Samples:
    """`places` has -1 for a patch that is in no file."""
    source, how, notes = context.source, context.how, context.notes
    if (lost := places[:, 1] < 0).all():
        raise InputError(
            f"{how.stored} has features for no patch of {source}, such as {table['id'].iloc[0]}. "
            "x and y must be its coords, or the paths end in its ids."
        )
    if ids := table["id"][lost].tolist():
        left_out = count(len(ids), "patch", "patches")
        notes.append(f"Left out {left_out} with no stored features: {some(ids, 3)}.")
    storage = gather(files, places[~lost], "patches", how)
    table = table[~lost].drop(columns=["file", "annotation"], errors="ignore")
    return Samples(table.reset_index(drop=True), source, stored=storage)


def _whole_slides(table: pd.DataFrame, by_name: Mapping[str, FeatureFile], context: Context) -> Samples:
    source, how, notes = context.source, context.how, context.notes
    why = "is listed twice. Keep one row, or for patches add their x and y."
    refuse(table.assign(slide=table["file"]), table["file"].duplicated(), source, "slide", why)
    table = table.assign(label=table.get("slide_label", table["label"]))
    table = table[table["label"] != ""].drop(columns=["slide", "x", "y", "mpp"], errors="ignore")
    table = _in_order(table, context)
    is_there = table["file"].isin([name for name, file in by_name.items() if file.n_rows])
    if not is_there.any():
        raise InputError(f"{how.stored}: the files of all the slides of {source} are empty.")
    if lost := table["id"][~is_there].tolist():
        left_out = count(len(lost), "slide")
        notes.append(f"Left out {left_out} whose features are missing or empty: {some(lost)}.")
    table = table[is_there].assign(slide=table["id"][is_there], slide_label=table["label"][is_there])
    files = [by_name[name] for name in table.pop("file")]
    slides = table.drop(columns="annotation", errors="ignore")

    if not (bags := [file for file in files if file.n_rows > 1]):
        places = np.column_stack([np.arange(len(files)), np.zeros(len(files), int)])
        return Samples(slides.reset_index(drop=True), source, stored=gather(files, places, "vectors", how))
    for odd in (file for file in files if file.is_vector):
        raise InputError(
            f"{odd.path} has one vector for its slide, and {bags[0].path} one a patch. Part them."
        )
    parts = [rows_of(file, name) for file, name in zip(files, table["id"], strict=True)]
    if repeats := sum(file.n_rows for file in files) - sum(map(len, parts)):
        notes.append(f"Left out {count(repeats, 'row')} of features whose coords repeat an earlier row's.")
    which, rows = np.repeat(np.arange(len(parts)), list(map(len, parts))), pd.concat(parts)
    storage = gather(files, np.column_stack([which, rows.index]), "bags", how)
    patches = slides.iloc[which].reset_index(drop=True).assign(**rows.dropna(axis=1).reset_index(drop=True))
    labels, outside = label_patches(table, files, parts, context)
    patches["label"] = pd.Series(labels, dtype=object)
    return Samples(patches, source, outside=outside, stored=storage)
