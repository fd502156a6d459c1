"""CSV, TSV, workbooks, Parquet and DataFrames as lines of text cells, numbered as the user sees them."""

import csv
import io
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.api.errors import InputError, describe, some
from histozoo.data.columns import find_columns

MAX_BYTES = 2_000_000_000
PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls")
_HEADER_WITHIN = 50  # lines: room for a title and remarks above the header

Line = tuple[int, Sequence[str]]


def read_lines(data: Path | pd.DataFrame) -> list[Line]:
    if isinstance(data, pd.DataFrame):
        return _frame(data)
    if data.stat().st_size > MAX_BYTES:
        raise InputError(f"{data}: over the limit of {MAX_BYTES // 10**9} GB for a table.")
    try:
        if data.suffix.lower() in PARQUET:
            return _frame(pd.read_parquet(data, dtype_backend="numpy_nullable"))
        return _workbook(data) if data.suffix.lower() in WORKBOOKS else _delimited(data)
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{data}: not UTF-8 text. Save it as 'CSV UTF-8', or as .xlsx.") from None
    except Exception as error:  # each format's library has types of its own
        raise InputError(f"{data}: cannot be read as a table ({describe(error)}).") from None


def find_header(lines: Iterable[Line]) -> tuple[int, dict[str, list[int]]]:
    """The position of the early line that names the most known columns, and those."""
    found = (find_columns(cells) for _, cells in islice(lines, _HEADER_WITHIN))
    return max(enumerate(found), key=lambda each: len(each[1]), default=(0, {}))


def _frame(frame: pd.DataFrame) -> list[Line]:
    """Rows count from 1."""
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    return list(enumerate([list(map(str, frame.columns)), *map(_texts, cells)]))


def _texts(cells: Iterable[Any]) -> list[str]:
    """Spreadsheets and pandas hold whole numbers as floats."""
    whole = (int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells)
    return ["" if cell is None else str(cell) for cell in whole]


def _delimited(path: Path) -> list[Line]:
    text = path.read_text(encoding="utf-8-sig")

    def lines(delimiter: str) -> Iterable[Line]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        return ((reader.line_num, cells) for cells in reader)

    return list(lines(max(",\t;|", key=lambda delimiter: len(find_header(lines(delimiter))[1]))))


def _workbook(path: Path) -> list[Line]:
    """The sheet of samples. Others may list the patients, or explain the scores."""
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_path(path)
    sheets, merits = dict[str, list[Line]](), dict[str, tuple[bool, bool, bool]]()
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        rows = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:  # one cell over several rows
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        sheets[name] = list(enumerate(map(_texts, rows), start=1))
        found = find_header(sheets[name])[1].keys()
        has_files, has_labels = found & {"path", "slide"}, found & {"label", "slide_label", "annotation"}
        merits[name] = bool(has_files and has_labels), bool(has_files), bool(found)
    best = [name for name in sheets if merits[name] == max(merits.values())]
    if best[1:] and merits[best[0]][1]:
        raise InputError(f"{path}: the sheets {some(best)} each hold a table of samples. Keep one.")
    return sheets[best[0]]
