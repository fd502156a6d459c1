"""From the text in a table's cells to checked values. Empty text means unknown."""

import os
import re
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd

from histozoo.api.errors import InputError, some, suggest
from histozoo.data.columns import NUMERIC, SPLITS, split_of
from histozoo.data.files import as_path, printable

MISSING = {"na", "n/a", "n.a.", "nan", "<na>", "null", "#n/a", "#ref!", "#value!", "#div/0!"}
_SCORE = re.compile(r"-?(0|[1-9]\d*)([.,]\d{1,2})?\+?")  # 2, 2.0, 2,5 and 2+
_TRUTH = {"false": "0", "true": "1"}


def loosely(text: str) -> str:
    """Equal for texts that differ only in letter case, or in how an accent or a space is stored."""
    return unicodedata.normalize("NFKC", text).casefold()


def refuse(table: pd.DataFrame, bad: pd.Series, source: str, column: str, why: str) -> None:
    """Stops at the first bad row. The index says where each row is from: a line, a row or a file."""
    if bad.any():
        row = table[bad].iloc[0]
        where = f"{table.index.name} {row.name}"
        value = f" {row[column]!r}" if row[column] else ""
        others = f" Rows like it: {bad.sum() - 1:,} more." if bad.sum() > 1 else ""
        raise InputError(f"{source}, {where}: {column}{value} {why}{others}")


def clean_labels(table: pd.DataFrame, source: str, notes: list[str]) -> pd.DataFrame:
    table = _without_empty_columns(table).assign(label=table.get("label", ""))
    for column in table.columns.intersection(["label", "slide_label"]):
        table[column] = _categories(table[column], source, notes)
    return table


def clean_context(table: pd.DataFrame, source: str, notes: list[str]) -> pd.DataFrame:
    """The other columns, once the rows that will not be used are gone."""
    table = _without_empty_columns(table)
    if "fold" in table:
        table["fold"] = _categories(table["fold"], source, notes)
    if "split" in table:
        splits = table["split"].map(lambda text: split_of(text) or (text and "?"))
        if (unknown := splits == "?").any():
            hint = suggest(table["split"][unknown].iloc[0], SPLITS)
            refuse(table, unknown, source, "split", f"is not known. {hint}")
        table["split"] = splits
    for column in table.columns.intersection(NUMERIC):
        # 0,25 is a decimal comma, but 1,024 could be a thousand. So could 1.024, if all points stand so.
        unsure = table[column].str.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}").astype(bool)
        if (table[column].str.contains(r"[.,]").astype(bool) & ~unsure).any() or column == "mpp":
            unsure &= ~table[column].str.contains(".", regex=False).astype(bool)
        refuse(table, unsure, source, column, "is ambiguous. Write it without a thousands separator.")
        numbers = pd.to_numeric(table[column].str.replace(",", "."), errors="coerce").astype(float)
        known = (table[column] != "") & ~table[column].str.lower().isin(MISSING)
        refuse(
            table, known & ~np.isfinite(numbers), source, column, "is not a number. Write it as 1024 or 0.25."
        )
        table[column] = numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers
    return table


def _without_empty_columns(table: pd.DataFrame) -> pd.DataFrame:
    empty = [name for name in table if name not in ("path", "label") and not table[name].any()]
    return table.drop(columns=empty)


def _categories(cells: pd.Series, source: str, notes: list[str]) -> pd.Series:
    """Undoes what spreadsheets, pandas and R do to whole numbers, truth values and blanks."""
    names = {text: unicodedata.normalize("NFC", text.strip()) for text in cells.unique() if text}
    missing = sorted(text for text in names if text.lower() in MISSING)
    present = [text for text in names if text not in missing]
    if all(text.lower() in _TRUTH for text in present):
        names = {text: _TRUTH[text.lower()] for text in present}
    elif all(map(_SCORE.fullmatch, present)):
        names = {text: re.sub(r"\.0+$", "", text.replace(",", ".")) for text in present}
    elif missing:
        notes.append(f"{missing[0]!r} is taken as a {cells.name}. Empty the cell to leave a row out.")

    spellings: dict[str, set[str]] = {}
    for name in names.values():
        bare = "".join(loosely(name).split()).rstrip(".")
        spellings.setdefault(re.sub(r"^(\d)\+$", r"\1", bare), set()).add(name)
    for alike in spellings.values():
        if len(alike) > 1:
            both = some(map(repr, sorted(alike)))
            how = "differ only in letter case, spacing or a last mark"
            raise InputError(f"{source}: the {cells.name}s {both} {how}. Use one.")
    return cells.map(lambda text: names.get(text, "")).astype(object)


def locate(cells: pd.Series, root: Path | None) -> tuple[list[str], list[str]]:
    """Each file's full path, and its id: the path from the data, which is the same on any machine."""
    base = os.path.abspath(root or ".")
    texts = list(map(as_path, cells))
    paths = [os.path.normpath(os.path.join(base, text)) for text in texts]
    inside = os.path.join(base, "")
    absolute = [path for path, text in zip(paths, texts, strict=True) if os.path.isabs(text)]
    if any(not root or not path.startswith(inside) for path in absolute):
        inside = os.path.join(os.path.commonpath([os.path.dirname(path) for path in paths]), "")
    ids = [path[len(inside) :] if path.startswith(inside) else os.path.relpath(path, base) for path in paths]
    return paths, [printable(name.replace(os.sep, "/")) for name in ids]
