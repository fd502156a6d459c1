"""Reading what can be read, for an audit: a run would stop at the first file that is missing or broken."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.errors import InputError
from histozoo.data.cells import locate
from histozoo.data.folders import read_folders
from histozoo.data.loading import Reading, load_samples
from histozoo.data.positions import lists_blocks, with_positions
from histozoo.data.samples import Samples
from histozoo.data.slides.layouts import find_slides, list_slides
from histozoo.data.tables import from_frame, read_table
from histozoo.data.walk import list_files


@dataclass
class LeftOut:
    unreadable: dict[str, str] = field(default_factory=dict)
    """The cause, by id."""
    repeated: pd.DataFrame = field(default_factory=pd.DataFrame)
    """All rows of the files that are listed twice, with their `id`. The first of each is kept."""


def salvage(data: Path | pd.DataFrame, how: Reading, left_out: LeftOut) -> Samples:
    broken: dict[str, str] = {}

    def each(work: Any, rows: Any) -> Iterator[Any]:
        for row, result in zip(rows, how.each(work, rows), strict=True):
            if isinstance(result, InputError):
                broken[str(np.ravel(row["path"])[0])] = str(result)
            yield result

    watched, notes = replace(how, each=each), list[str]()
    try:
        return load_samples(data, watched)
    except InputError as error:
        refusal = error
    source = "DataFrame" if isinstance(data, pd.DataFrame) else str(data)
    table, root = _listing(data, how, notes)
    if not len(table) or not table["path"].all():
        raise refusal
    paths, ids = (pd.Series(each, table.index, object) for each in locate(table["path"], root))
    broken |= dict.fromkeys(paths[~paths.map(os.path.isfile).astype(bool)], "no such file")
    again, tried = paths.duplicated() & (not lists_blocks(with_positions(table))), len(table)
    left_out.repeated = table.assign(id=ids)[paths.isin(paths[again])]
    # Slides are opened, and then tiled, so each attempt may find more.
    while 0 < (keep := ~(again | paths.isin(broken))).sum() < tried:
        left_out.unreadable = {ids[at]: broken[paths[at]] for at in table.index[paths.isin(broken)]}
        with suppress(InputError):
            samples = load_samples(table[keep], watched, root)
            return replace(samples, source=source, notes=(*notes, *samples.notes))
        tried = keep.sum()
    raise refusal


def _listing(data: Path | pd.DataFrame, how: Reading, notes: list[str]) -> tuple[pd.DataFrame, Path | None]:
    """The files as the data lists them, and where their paths start."""
    if isinstance(data, pd.DataFrame):
        return from_frame(data, "DataFrame", notes), None
    if data.is_file():
        return read_table(data, notes), data.parent
    files = list_files(data, how.skip) if data.is_dir() else []
    if slides := files and find_slides(data, files, how.slides_from, notes):
        return pd.DataFrame(list_slides(data, slides, files, notes), dtype=object), data
    return pd.DataFrame(read_folders(data, files, notes) if files else None), data
