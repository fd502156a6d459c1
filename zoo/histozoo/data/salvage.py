"""Reading what can be read, for an audit: a run would stop at the first file that is missing or broken."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.errors import InputError
from histozoo.data.cells import locate
from histozoo.data.loading import Reading, list_data, samples_of
from histozoo.data.positions import lists_blocks, with_positions
from histozoo.data.samples import Samples
from histozoo.data.stacks import find_faults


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

    watched, listed = replace(how, each=each), list_data(data, how)
    try:
        return samples_of(listed, watched)
    except InputError as error:
        # For stored features it names every bad file, and missing ones are left out anyway.
        if how.stored or not (table := listed.table)["path"].all():
            raise
        refusal = error
    paths, ids = (pd.Series(each, table.index, object) for each in locate(table["path"], listed.root))
    broken |= {path: fault for path, fault in zip(paths, find_faults(paths), strict=True) if fault}
    again, tried = paths.duplicated() & (not lists_blocks(with_positions(table))), len(table)
    left_out.repeated = table.assign(id=ids)[paths.isin(paths[again])]
    # Slides are opened, and then tiled, so each attempt may find more.
    while 0 < (keep := ~(again | paths.isin(broken))).sum() < tried:
        left_out.unreadable = {ids[at]: broken[paths[at]] for at in table.index[paths.isin(broken)]}
        with suppress(InputError):
            return samples_of(listed._replace(table=table[keep]), watched)
        tried = keep.sum()
    raise refusal
