"""Class folders, with or without split folders, as a table."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from histozoo.api.errors import InputError, count, some
from histozoo.data.columns import split_of
from histozoo.data.files import printable
from histozoo.data.images import SUFFIXES
from histozoo.data.sheets import WORKBOOKS
from histozoo.data.walk import Parts


def read_folders(root: Path, files: Sequence[Parts], notes: list[str]) -> pd.DataFrame:
    """`path`, `label` and maybe `split`."""
    images: list[Parts] = []
    others: list[Parts] = []
    for parts in files:
        (images if parts[-1].lower().endswith(SUFFIXES) else others).append(parts)
    if not images:
        raise InputError(f"{root}: holds no images ({', '.join(SUFFIXES)}).")

    top = _below_wrappers(images, 0)
    split_at = next((depth for depth in (top, top + 1) if _has_splits(images, depth)), None)
    label_at = _below_wrappers(images, top + 1) if split_at == top else top

    rows, unlabelled = [], []
    for parts in images:
        folders = parts[:-1]
        split = split_of(folders[split_at]) if split_at is not None and folders[split_at:] else None
        if len(folders) > label_at and (split or split_at is None):
            rows.append(("/".join(parts), printable(folders[label_at]), split))
        else:
            unlabelled.append(parts)
    tables = ["/".join(parts) for parts in others if parts[-1].lower().endswith((".csv", ".tsv", *WORKBOOKS))]
    classes = sorted({label for _, label, _ in rows})
    if not rows or (tables and not classes[1:]):
        way_out = f"pass the table itself ({some(tables)})" if tables else "pass a table of path and label"
        raise InputError(f"{root}: the images have no labels. Put them in one folder a class, or {way_out}.")

    if beside := [name for name in tables if "/" not in name]:
        notes.append(f"The folders are taken as the classes. To use {some(beside, 3)}, pass it as the data.")
    _note_left_out(unlabelled, "no labels, as they lie in no class folder of a known split", top, notes)
    _note_left_out([parts for parts in others if len(parts) > label_at + 1], "not images", top, notes)
    deepest = max(label_at, split_at or 0)
    if below := sorted(_names(images, deepest + 1)):
        notes.append(
            f"The classes are the folders {some(classes, 3)}, not those below them ({some(below, 3)}). "
            "For another layout, pass a table."
        )
    table = pd.DataFrame(rows, columns=["path", "label", "split"], dtype=object)
    return table if split_at is not None else table.drop(columns="split")


def _names(images: list[Parts], depth: int) -> set[str]:
    return {parts[depth] for parts in images if len(parts) > depth + 1}


def _below_wrappers(images: list[Parts], depth: int) -> int:
    """Passes through lone folders, such as the one that unzipping leaves, or `images` in each split."""
    while len(_names(images, depth)) == 1 and _names(images, depth + 1) and not _has_splits(images, depth):
        depth += 1
    return depth


def _has_splits(images: list[Parts], depth: int) -> bool:
    """A lone `test` or `external` among other names is a class; `train` never is."""
    splits = {split_of(name) for name in _names(images, depth)}
    return "train" in splits or (bool(splits) and None not in splits)


def _note_left_out(files: list[Parts], why: str, top: int, notes: list[str]) -> None:
    if files:
        places = sorted({"/".join(parts[:-1][: top + 1]) or "." for parts in files})
        notes.append(
            f"Left out {count(len(files), 'file')} in {some(f'{place}/' for place in places)}: {why}."
        )
