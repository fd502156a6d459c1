"""The one table of samples that every source yields."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, count, some
from histozoo.data.cells import clean_context, clean_labels, locate, refuse
from histozoo.data.columns import natural_key, split_of
from histozoo.data.folders import read_folders
from histozoo.data.groups import with_groups
from histozoo.data.tables import from_frame, read_table

MAX_CLASSES = 1000


@dataclass(frozen=True)
class Samples:
    table: pd.DataFrame
    """Sorted by `id`. Always `id`, `path` and `label`; other columns only where known."""
    source: str
    """The data as the user named it, for messages."""
    notes: tuple[str, ...] = ()
    ranks: dict[str, float] | None = None
    """Where the task is ordinal: each class's place on the scale, lowest first."""

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.ranks or class_order(self.table["label"].unique()))

    @cached_property
    def slide_labels(self) -> dict[str, str]:
        """From `slide_label`, or else from the patches' labels if every slide has just one."""
        if "slide" not in self.table:
            return {}
        column = "slide_label" if "slide_label" in self.table else "label"
        pairs = self.table.loc[self.table[column] != "", ["slide", column]].drop_duplicates()
        return dict(pairs.to_numpy().tolist()) if pairs["slide"].is_unique else {}

    def column(self, name: str) -> Array:
        """A text column, all empty if unknown."""
        if name not in self.table:
            return np.full(len(self.table), "", dtype=object)
        return self.table[name].to_numpy(dtype=object)


def class_order(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names) - {""}, key=natural_key))


def positions(names: Sequence[str] | Array, classes: Sequence[str]) -> Array:
    """Where each name stands among the classes; -1 if it is none of them."""
    return pd.Index(classes, dtype=object).get_indexer(pd.Index(names, dtype=object))


def load_samples(
    data: Path | pd.DataFrame,
    group_from: str | None = None,
    root: Path | None = None,
    skip: Path | None = None,
) -> Samples:
    """`root` is where a DataFrame's relative paths start. `skip` is a folder that holds no samples."""
    notes: list[str] = []
    if isinstance(data, pd.DataFrame):
        source, table = "DataFrame", from_frame(data, "DataFrame", notes)
    elif data.is_dir():
        source, table, root = str(data), read_folders(data, notes, skip), data
        table.index = pd.Index(table["path"], dtype=object).rename("file")
    elif data.exists():
        source, table, root = str(data), read_table(data, notes), data.parent
    else:
        raise InputError(f"{data}: no such file or folder.")

    table = _labelled(clean_labels(table, source, notes), source, notes)
    table = _with_files(clean_context(table, source, notes), source, root)
    table = with_groups(table, group_from, source, notes)

    samples = Samples(table.sort_values("id").reset_index(drop=True), source, tuple(notes))
    _check_classes(samples)
    return samples


def _labelled(table: pd.DataFrame, source: str, notes: list[str]) -> pd.DataFrame:
    """An unlabelled patch stays only as part of a slide, which correctors and aggregators need whole."""
    keep = table["label"] != ""
    if "slide_label" in table:
        if "slide" not in table:
            raise InputError(f"{source}: a 'slide_label' column needs a 'slide' column.")
        given = table[table["slide_label"] != ""]
        labels = table["slide"].map(given.groupby("slide")["slide_label"].first()).fillna("")
        other = (table["slide_label"] != "") & (table["slide_label"] != labels)
        refuse(table, other, source, "slide_label", "differs from an earlier row of that slide.")
        table = table.assign(slide_label=labels.astype(object))
        keep |= labels != ""
    if "slide" in table:
        keep |= table["slide"].isin(table.loc[keep, "slide"]) & (table["slide"] != "")
        if (table["label"] != "").any() and (context := (keep & (table["label"] == "")).sum()):
            notes.append(
                f"Patches with no label, which are predicted but not trained on or scored: {context:,}."
            )
    if not keep.any():
        raise InputError(f"{source}: no row has a label.")
    if not keep.all():
        notes.append(f"Left out {count((~keep).sum(), 'row')} with no label.")
        tested = table["split"].map(split_of) == "test" if "split" in table else None
        if tested is not None and tested.any() and not tested[keep].any():
            notes.append("The test split has no labels, so it cannot be scored.")
    return table[keep].copy()


def _with_files(table: pd.DataFrame, source: str, root: Path | None) -> pd.DataFrame:
    refuse(table, table["path"] == "", source, "path", "is empty.")
    paths, ids = locate(table["path"], root)
    full = pd.Series(paths, index=table.index, dtype=object)
    why = f"is no file. Relative paths start at {os.path.abspath(root or '.')}."
    refuse(table, ~full.map(os.path.isfile).astype(bool), source, "path", why)
    refuse(table, full.duplicated(), source, "path", "is listed twice. Keep one row.")
    return table.assign(path=full, id=pd.Series(ids, index=table.index, dtype=object))


def _check_classes(samples: Samples) -> None:
    classes = max(samples.classes, class_order(samples.slide_labels.values()), key=len)
    if len(classes) < 2:
        raise InputError(f"{samples.source}: the only class is {some(classes)!r}. At least two are needed.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{samples.source}: {len(classes):,} classes is over the limit of {MAX_CLASSES:,}.")
