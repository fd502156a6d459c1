"""The labels of tested fields as grids of letters, for result.json. They hold no pixels."""

from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.lattice import cells_of
from histozoo.data.samples import positions
from histozoo.harness.chain import spaced
from histozoo.harness.task import Task
from histozoo.report.maps import LAYERS, LETTERS, NO_BLOCK, NO_LABEL, palette
from histozoo.report.predictions import first_draw

_MOST_FIELDS, _MOST_CELLS = 20, 4096


def field_maps(task: Task, table: pd.DataFrame) -> dict[str, Any] | None:
    """Slides with outlined lesions have heat maps instead."""
    samples = task.samples
    if samples.outside or not {"slide", "x", "y"} <= set(table) or table[["x", "y"]].isna().any(axis=None):
        return None
    table = first_draw(table)
    layers = [name for name in LAYERS if name in table]
    classes = list(dict.fromkeys([*samples.classes, *sorted(set(table[layers[1:]].to_numpy().ravel()))]))
    if len(classes) > len(LETTERS):
        return None
    letters = np.array([*LETTERS[: len(classes)], NO_LABEL])
    places = samples.table.set_index("id").filter(["x", "y", "column", "row"])
    by_field, fields = list(table.groupby("slide")), []
    for name, own in (by_field[at] for at in spaced(len(by_field), _MOST_FIELDS)):
        cells = cells_of(places.loc[own["id"]])
        columns, rows = (cells - cells.min(axis=0)).T
        if len(own) > 1 and (rows.max() + 1) * (columns.max() + 1) <= _MOST_CELLS:
            grid, grids = np.full((rows.max() + 1, columns.max() + 1), NO_BLOCK), {}
            for layer in layers:
                grid[rows, columns] = letters[positions(own[layer].to_numpy(), classes)]
                grids[layer] = " ".join(map("".join, grid))
            fields.append({"name": name, **grids})
    return {"colours": palette(classes, task.suite.record.colours), "fields": fields} if fields else None
