"""A table's samples as text cells under the known columns, indexed by the line that the user sees."""

import re
from pathlib import Path

import pandas as pd

from histozoo.api.errors import InputError, count, some
from histozoo.data.cells import refuse
from histozoo.data.columns import PLACING, describe_columns, split_of
from histozoo.data.images import SUFFIXES
from histozoo.data.lookup import look_up
from histozoo.data.sheets import PARQUET, Line, find_header, read_lines
from histozoo.data.slides.kinds import SLIDES
from histozoo.data.stacks import place_of

_PICTURES = (*SUFFIXES, *SLIDES)
_SUMMARY = re.compile(r"((grand )?total|sum|mean|average|median):?", re.IGNORECASE)


def read_table(
    data: Path | pd.DataFrame,
    notes: list[str],
    labelled: bool = True,
    by_name: bool = False,
    root: Path | None = None,
) -> pd.DataFrame:
    """`root` is where a DataFrame's paths start. `by_name` says that the files need not be there."""
    name, unit = "DataFrame", "row"
    if isinstance(data, Path):
        if data.suffix.lower() in _PICTURES:
            raise InputError(f"{data} is one image. Pass a folder of class folders, or a table.")
        name, unit, root = str(data), "row" if data.suffix.lower() in PARQUET else "line", data.parent
    lines = [(number, cells) for number, cells in read_lines(data) if "".join(cells).strip()]
    if not lines:
        raise InputError(f"{name}: the table is empty.")
    at, found = find_header(lines)
    header = [cell.strip() for cell in lines[at][1]]

    def lacks(column: str) -> InputError:
        return InputError(f"{name}: no {column!r} column. Its header is: {some(header, 12)}. Rename one.")

    if not found.keys() & {"path", "slide"}:
        raise lacks("path")
    if labelled and not found.keys() & {"label", "slide_label", "annotation"}:
        raise lacks("label")
    cells = _under(header, lines[at + 1 :], name).rename_axis(unit)
    columns = _with_split(_one_each(found, header, name), cells, header, name)
    notes += describe_columns(header, columns)
    table = cells[list(columns.values())].set_axis(list(columns), axis=1)
    if by_slide := "path" not in table and not by_name:  # a list of slides may name its files so
        table["path"] = table["slide"]
    table = _without_foot(_as_on_disk(table, root or Path(), by_name, name, notes), notes)
    if by_slide and not (table["slide"].is_unique and any(map(_is_picture, table["path"]))):
        raise lacks("path")
    return table


def _under(header: list[str], lines: list[Line], name: str) -> pd.DataFrame:
    rows = {}
    for number, raw in lines:
        cells = [cell.strip() for cell in raw] + [""] * (len(header) - len(raw))
        if any(cells[len(header) :]):
            raise InputError(
                f"{name}, line {number}: more cells than the header. Quote any that hold commas."
            )
        if cells != header:  # tables pasted together repeat it
            rows[number] = cells[: len(header)]
    if not rows:
        raise InputError(f"{name}: the table has a header and no rows.")
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)


def _one_each(found: dict[str, list[int]], header: list[str], name: str) -> dict[str, int]:
    for column, places in found.items():
        if places[1:] and column not in PLACING:
            names = [header[at] for at in places]
            if len(set(map(str.lower, names))) == 1:
                raise InputError(f"{name}: {len(names)} columns are named {names[0]!r}. Keep one.")
            raise InputError(f"{name}: {some(names)} could each be the {column}. Name one {column!r}.")
    return {column: places[0] for column, places in found.items() if not places[1:]}


def _with_split(found: dict[str, int], cells: pd.DataFrame, header: list[str], name: str) -> dict[str, int]:
    """Under whatever name, train and test are a split: dealing new folds would train on the test."""
    if "split" in found:
        return found
    taken = {at for column, at in found.items() if column != "fold"}
    words = {at: set(cells[at]) for at in cells if at not in taken}
    places = [
        at for at, own in words.items() if len(own) < 20 and set(map(split_of, own)) - {None} > {"train"}
    ]
    if places[1:]:
        raise InputError(f"{name}: {some(header[at] for at in places)} each hold a split. Name one 'split'.")
    if not places:
        return found
    return {column: at for column, at in found.items() if at != places[0]} | {"split": places[0]}


def _as_on_disk(table: pd.DataFrame, root: Path, by_name: bool, name: str, notes: list[str]) -> pd.DataFrame:
    for column in table.columns.intersection(["path", "annotation"]):
        texts = [text for text in table[column].unique() if text]
        found = look_up(texts, root, _PICTURES if column == "path" else ())
        if (several := {text: files for text, files in found.items() if files[1:]}) and not by_name:
            why = f"could be {some(next(iter(several.values())), 3, ' or ')}. Write its path in full."
            refuse(table, table[column].isin(list(several)), name, column, why)
        if files := {text: own[0] for text, own in found.items() if text not in several}:
            table[column] = table[column].map(files).fillna(table[column]).astype(object)
            text, file = next(iter(files.items()))
            notes.append(f"Found {count(len(files), 'file')} by name, such as {file} (for {text}).")
    return table


def _without_foot(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Remarks, totals or a key: last lines that name no file, and have fewer cells than samples do."""
    names, end = table["path" if "path" in table else "slide"], len(table)
    if _is_picture(names.iloc[-1]):
        return table
    filled = (table != "").sum(axis=1)
    least = filled.median() if _is_picture(names.iloc[0]) else min(2, filled.iloc[0])
    for at in range(len(table) - 1, 0, -1):
        is_summary = _SUMMARY.fullmatch(names.iloc[at])
        if _is_picture(names.iloc[at]) or (filled.iloc[at] >= least and not is_summary):
            break
        # Straight under the samples, several cells are more likely one whose file is lost.
        if is_summary or filled.iloc[at] < 2 or table.index[at] > table.index[at - 1] + 1:
            end = at
    if end < len(table):
        notes.append(f"From {table.index.name} {table.index[end]} on, the table is taken for remarks.")
    return table.iloc[:end]


def _is_picture(path: str) -> bool:
    return path.lower().endswith(_PICTURES) or bool(place_of(path))
