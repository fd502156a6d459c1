"""CSV, TSV, Excel, Parquet and DataFrames as text cells, indexed by the line that the user sees."""

import csv
import io
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from histozoo.api.errors import InputError, describe, some
from histozoo.data.columns import PLACING, find_columns, score_columns, split_of
from histozoo.data.images import SUFFIXES
from histozoo.data.slides.kinds import SLIDES

MAX_BYTES = 2_000_000_000
_HEADER_WITHIN = 50  # lines: room for a title and remarks above the header

Line = tuple[int, Sequence[str]]


def read_table(path: Path, notes: list[str], labelled: bool = True, by_name: bool = False) -> pd.DataFrame:
    """`by_name` lets a `slide` column do without a `path`."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_BYTES // 10**9} GB for a table.")
    suffix = path.suffix.lower()
    if suffix in (*SUFFIXES, *SLIDES):
        raise InputError(f"{path} is one image. Pass a folder of class folders, or a table.")
    try:
        if suffix in (".parquet", ".pq"):
            return from_frame(
                pd.read_parquet(path, dtype_backend="numpy_nullable"), str(path), notes, labelled, by_name
            )
        lines = _workbook(path) if suffix in (".xlsx", ".xlsm", ".xls") else _delimited(path)
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as 'CSV UTF-8', or as .xlsx.") from None
    except Exception as error:  # each format's library has types of its own
        raise InputError(f"{path}: cannot be read as a table ({describe(error)}).") from None
    return _under_header(lines, str(path), notes, labelled, by_name)


def from_frame(
    frame: pd.DataFrame, name: str, notes: list[str], labelled: bool = True, by_name: bool = False
) -> pd.DataFrame:
    """Rows count from 1."""
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index()
    header = [str(column) for column in frame.columns]
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    return _under_header(
        list(enumerate([header, *map(_texts, cells)])), name, notes, labelled, by_name, "row"
    )


def _texts(cells: Iterable[Any]) -> list[str]:
    """Spreadsheets and pandas hold whole numbers as floats."""
    whole = (int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells)
    return ["" if cell is None else str(cell) for cell in whole]


def _delimited(path: Path) -> list[Line]:
    text = path.read_text(encoding="utf-8-sig")

    def lines(delimiter: str) -> Iterable[Line]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        return ((reader.line_num, cells) for cells in reader)

    # The delimiter is the one under which some early line names the most known columns.
    return list(lines(max(",\t;|", key=lambda delimiter: _best_header(lines(delimiter))[0])))


def _workbook(path: Path) -> list[Line]:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_path(path)
    sheets: dict[str, list[Line]] = {}
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        rows = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:  # one patient or score over several rows
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        sheets[name] = list(enumerate(map(_texts, rows), start=1))
    tables = [name for name, lines in sheets.items() if _best_header(lines)[0] >= 2]
    if len(tables) > 1:
        raise InputError(f"{path}: the sheets {some(tables)} each hold a table of samples. Keep one.")
    return sheets[(tables or book.sheet_names)[0]]


def _best_header(lines: Iterable[Line]) -> tuple[int, int]:
    """How many known columns the likeliest header names, and its position."""
    counts = [len(find_columns(list(cells))) for _, cells in islice(lines, _HEADER_WITHIN)]
    return (max(counts), counts.index(max(counts))) if counts else (0, 0)


def _under_header(
    lines: list[Line], name: str, notes: list[str], labelled: bool, by_name: bool, unit: str = "line"
) -> pd.DataFrame:
    lines = [(number, cells) for number, cells in lines if "".join(cells).strip()]
    if not lines:
        raise InputError(f"{name}: the table is empty.")
    at = _best_header(lines)[1]
    header = [cell.strip() for cell in lines[at][1]]
    found = find_columns(header)
    labelling = next((name for name in ("slide_label", "annotation") if name in found), "label")
    for column in ("slide" if by_name and "path" not in found else "path", labelling)[: 1 + labelled]:
        if column not in found:
            raise InputError(f"{name}: no {column!r} column. Its header is: {some(header, 12)}. Rename one.")
    found = {column: places for column, places in found.items() if column not in PLACING or len(places) == 1}
    for column, places in found.items():
        if len({header[at].lower() for at in places}) > 1:
            raise InputError(
                f"{name}: {some(header[at] for at in places)} could each be the {column}. Keep one."
            )
        if len(places) > 1:
            raise InputError(f"{name}: {len(places)} columns are named {header[places[0]]!r}. Keep one.")

    rows = {}
    for number, raw in lines[at + 1 :]:
        cells = [cell.strip() for cell in raw] + [""] * (len(header) - len(raw))
        if any(cells[len(header) :]):
            raise InputError(
                f"{name}, line {number}: more cells than the header. Quote any that hold commas."
            )
        if cells != header:  # tables pasted together repeat it
            rows[number] = cells[: len(header)]
    if not rows:
        raise InputError(f"{name}: the table has a header and no rows.")
    table = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name=unit), dtype=object)
    return _known_columns(table, header, {column: places[0] for column, places in found.items()}, name, notes)


def _known_columns(
    table: pd.DataFrame, header: list[str], found: dict[str, int], name: str, notes: list[str]
) -> pd.DataFrame:
    if "split" not in found:
        # Under whatever name, train and test are a split: dealing new folds would train on the test.
        taken = {at for column, at in found.items() if column != "fold"}
        places = [at for at in table if at not in taken and _is_split(table[at])]
        if len(places) > 1:
            raise InputError(
                f"{name}: {some(header[at] for at in places)} each hold a split. Name one 'split'."
            )
        if places:
            found = {column: at for column, at in found.items() if at != places[0]} | {"split": places[0]}
    for column, at in found.items():
        role = "group" if column == "patient" and "group" not in found else column
        if role in ("label", "group", "split") and header[at].lower() != role:
            notes.append(f"The column {header[at]!r} is taken as the {role}.")
    if "label" in found and (scores := [header[at] for at in score_columns(header) if at != found["label"]]):
        notes.append(
            f"The labels come from {header[found['label']]!r}, and not from {some(map(repr, scores))}."
        )
    is_placed = found.keys() >= {"x", "y"} or found.keys() >= {"column", "row"}
    used = [at for column, at in found.items() if is_placed or column not in PLACING]
    unused = [text for at, text in enumerate(header) if text and at not in used]
    if unused and not found.keys() & {"group", "patient"}:
        notes.append(f"Columns not used: {some(unused, 8)}. If one holds the patient, name it 'group'.")
    return table[list(found.values())].set_axis(list(found), axis=1)


def _is_split(cells: pd.Series) -> bool:
    words = set(cells) - {""}
    return len(words) <= 12 and None not in (splits := set(map(split_of, words))) and splits > {"train"}
