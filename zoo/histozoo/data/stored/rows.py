"""Which row of a file is which patch."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array
from histozoo.api.errors import InputError, some
from histozoo.data.files import printable
from histozoo.data.stored.files import FeatureFile


def rows_of(file: FeatureFile, slide: str) -> pd.DataFrame:
    """`id`, and where known `x` and `y`, indexed by row. Of rows at one place, the first counts."""
    if file.beside != "coords":
        return pd.DataFrame({"id": [f"{slide}@{row}" for row in range(file.n_rows)]}, dtype=object)
    coords = file.coords()
    ids = pd.Series([f"{slide}@{x},{y}" for x, y in coords.tolist()], dtype=object)
    return pd.DataFrame({"id": ids, "x": coords[:, 0], "y": coords[:, 1]}).drop_duplicates(["x", "y"])


def by_position(table: pd.DataFrame, by_name: Mapping[str, FeatureFile]) -> tuple[list[FeatureFile], Array]:
    """The files, and for each patch a position among them and a row. `file` has the names."""
    places, asked = np.full((len(table), 2), -1), table.groupby("file").indices
    for at, (name, file) in enumerate(by_name.items()):
        if file.n_rows and file.beside != "coords":
            raise InputError(f"{file.path} has no coords for its rows, so x and y cannot find a patch in it.")
        if file.n_rows:
            known, wanted = rows_of(file, name), table.iloc[asked[name]][["x", "y"]]
            if wanted.duplicated().any():
                x, y = wanted[wanted.duplicated()].iloc[0]
                raise InputError(f"Two patches of {name} lie at ({x}, {y}). Keep one row.")
            found = pd.MultiIndex.from_frame(known[["x", "y"]]).get_indexer(pd.MultiIndex.from_frame(wanted))
            places[asked[name], 0], places[asked[name], 1] = at, np.r_[known.index, -1][found]
    return list(by_name.values()), places


def by_ids(paths: Sequence[str], files: Sequence[FeatureFile]) -> Array:
    """The same, by the longest end of each path that is an id, or a file's name and one of its ids."""
    known: dict[str, list[tuple[int, int]]] = {}
    for at, file in enumerate(files):
        stem = Path(file.path).stem.replace("__", "/")
        for row, name in enumerate(file.ids()):
            for key in (name, f"{stem}/{name}"):
                known.setdefault(key, []).append((at, row))
    places, owners = np.full((len(paths), 2), -1), dict[tuple[int, int], str]()
    for at, path in enumerate(paths):
        parts = printable(path).split(os.sep)
        ends = ("/".join([*[".."] * up, *parts[start:]]) for up in range(4) for start in range(len(parts)))
        if not (found := next(filter(None, map(known.get, ends)), None)):
            continue
        if found[1:]:
            listed = some(files[own].path for own, _ in found)
            raise InputError(f"{listed} could each hold the features of {path}. Pass one of them.")
        if (other := owners.setdefault(found[0], path)) != path:
            file = files[found[0][0]]
            raise InputError(f"One row of {file.path} could be {other} or {path}. Embed them together.")
        places[at] = found[0]
    return places
