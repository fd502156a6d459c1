"""The files under a folder, without what operating systems leave there."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from histozoo.api.errors import InputError, some

_DEBRIS = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__", "$recycle.bin"}

Parts = tuple[str, ...]


def is_debris(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _DEBRIS  # ~$ marks a workbook that is open


def list_files(root: Path, skip: Path | None = None) -> list[Parts]:
    """In sorted order. `skip` is a folder of ours that may lie inside `root`."""
    return list(_walk(root, (), {os.path.realpath(skip)} - {os.path.realpath(root)} if skip else set()))


def find_top(root: Path, landmark: str) -> Path:
    """The folder that holds the landmark: `root`, or one that unpacking or another tool put below it."""
    for depth in range(3):
        found = (Path(each).parts[:depth] for each in glob.iglob("*/" * depth + landmark, root_dir=root))
        tops = sorted({root.joinpath(*top) for top in found if not any(map(is_debris, top))})
        if tops[1:]:
            raise InputError(f"{root} holds several copies of the data: {some(tops)}. Pass one.")
        if tops:
            return tops[0]
    raise InputError(
        f"{root} holds no {landmark}. Pass the folder that the data was unpacked in. "
        "`histozoo fetch` unpacks the archives that lie in its --out."
    )


def _walk(folder: Path, parts: Parts, above: set[str]) -> Iterator[Parts]:
    """Follows links, but not back into a folder that it is already in."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_debris(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(Path(entry.path), (*parts, entry.name), above | {real})
        else:
            yield (*parts, entry.name)
