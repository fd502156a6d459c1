"""CSV files in which text stays text: a spreadsheet runs no cell, and reading gives back what was written."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.data.files import write_text

# Numbers, and the plus and minus signs of IHC scores, are harmless as they stand.
_FORMULA = re.compile(r"(?!(?:[+-]?\d+(?:\.\d+)?|[+-]+|\+/-)$)'*[=+\-@\t\r]")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """A cell that would start a formula gets a leading apostrophe."""
    texts = table.select_dtypes(exclude=["number", "bool"])
    risky = (
        name for name in texts if any(_escape(cell) is not cell for cell in texts[name].unique().tolist())
    )
    table = table.assign(**{name: list(map(_escape, texts[name].tolist())) for name in risky})
    text = table.to_csv(index=False, lineterminator="\n")
    # Python quotes a cell for its carriage return only where lines end in one.
    write_text(path, table.to_csv(index=False, lineterminator="\r\n") if "\r" in text else text)


def read_csv(path: Path, type_of: Callable[[str], str] = lambda name: "") -> pd.DataFrame:
    """A column that is given no type is text, so that 007, 7, 1E5 and NA stay four things."""
    import pyarrow.compute
    import pyarrow.csv

    with path.open(encoding="utf-8-sig", newline="") as file:
        types = {name: type_of(name) or "string" for name in next(csv.reader(file), [])}
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    converting = pyarrow.csv.ConvertOptions(column_types=types)
    table, columns = pyarrow.csv.read_csv(path, None, parsing, converting), {}
    for name, cells in zip(table.column_names, table.columns, strict=True):
        columns[name] = own = cells.to_numpy() if types[name] != "string" else _texts(cells)
        if types[name] == "string" and pyarrow.compute.any(pyarrow.compute.starts_with(cells, "'")).as_py():
            columns[name] = pd.Series(list(map(_unescape, own)), dtype=object)
    return pd.DataFrame(columns)


def _texts(cells: Any) -> pd.Series:
    """Equal texts become one object, which is quicker to hash and to compare."""
    coded = cells.combine_chunks().dictionary_encode()
    return pd.Series(coded.dictionary.to_numpy(zero_copy_only=False)[coded.indices.to_numpy()], dtype=object)


def _escape(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
