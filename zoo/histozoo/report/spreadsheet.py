"""CSV files in which text stays text: a spreadsheet runs no cell, and reading gives back what was written."""

import re
from pathlib import Path

import pandas as pd

from histozoo.data.files import write_text

# Numbers, and the plus and minus signs of IHC scores, are harmless as they stand.
_FORMULA = re.compile(r"(?!(?:[+-]?\d+(?:\.\d+)?|[+-]+|\+/-)$)'*[=+\-@\t\r]")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """A cell that would start a formula gets a leading apostrophe."""
    texts = table.select_dtypes(exclude=["number", "bool"])
    escaped = {name: [escape(cell) for cell in texts[name]] for name in texts}
    table = table.assign(**escaped)
    text = table.to_csv(index=False, lineterminator="\n")
    # Python quotes a cell for its carriage return only where lines end in one.
    write_text(path, table.to_csv(index=False, lineterminator="\r\n") if "\r" in text else text)


def read_csv(path: Path) -> pd.DataFrame:
    """Every cell as text, so that 007, 7, 1E5 and NA stay four things."""
    return pd.read_csv(path, dtype=object, keep_default_na=False, encoding="utf-8-sig").map(_unescape)


def escape(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
