"""Who each patch is from. A patient under two names would lie on both sides of a split."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial

import pandas as pd

from histozoo.api.errors import InputError, count
from histozoo.data.cells import MISSING, loosely, refuse
from histozoo.data.columns import split_of
from histozoo.data.folds import link

_ENOUGH_GROUPS = 5


def with_groups(table: pd.DataFrame, group_from: str | None, source: str, notes: list[str]) -> pd.DataFrame:
    """Settles `group` from the paths, its own column, the patient's or the core's, and checks `slide`."""
    if group_from:
        table = table.assign(group=_from_paths(table, group_from, source))
        first = table.loc[table["id"] == min(table["id"])].iloc[0]
        notes.append(f"Groups come from the paths: {first['id']} is in {first['group']!r}.")
    if "core" in table:
        table = (
            table.drop(columns="core")
            if {"group", "patient"} & set(table)
            else _by_core(table, source, notes)
        )
    if {"group", "patient"} <= set(table) and not group_from:
        # In clinical sheets, "group" is as often the study arm or the batch.
        n_groups, n_patients = (len(set(map(loosely, table[name].unique()))) for name in ("group", "patient"))
        if n_groups < min(_ENOUGH_GROUPS, n_patients):
            table = table.drop(columns="group")
            notes.append(
                f"Patients are kept whole. The group column, with {count(n_groups, 'value')}, is taken for "
                "study arms. To keep those whole, remove the patient column."
            )
        elif n_groups < n_patients:
            notes.append(
                f"The {n_groups:,} groups are kept whole, and not only their {n_patients:,} patients."
            )
    for column in table.columns.intersection(["group", "patient", "slide"]):
        table[column] = _one_spelling(table, column, source, notes)
    if "site" in table:
        table["site"] = _merged(table["site"], loosely)
    if {"group", "patient"} <= set(table):
        parted = table["group"] != table.groupby("patient")["group"].transform("first")
        why = "is in two groups, and groups are what folds keep whole. Rename or remove one of those columns."
        refuse(table, parted, source, "patient", why)
        return table.drop(columns="patient")
    return table.rename(columns={"patient": "group"})


def _by_core(table: pd.DataFrame, source: str, notes: list[str]) -> pd.DataFrame:
    """A microarray slide holds many patients' cores, and a biopsy slide one patient's."""
    if "slide" in table and not table["core"].all():
        return table.drop(columns="core")
    cores, table = _one_spelling(table, "core", source, notes), table.drop(columns="core")
    if "slide" in table:
        slides = _one_spelling(table, "slide", source, notes)
        both = link(slides.to_numpy(), cores.to_numpy())
        if len(set(both)) >= _ENOUGH_GROUPS and len(set(both)) < slides.nunique():  # serial sections
            return table.assign(group=slides.groupby(both).transform("min"))
        if len(set(both)) >= _ENOUGH_GROUPS or slides.nunique() > cores.nunique():
            return table
    notes.append("Cores are kept whole. If a patient gave several, add a patient column.")
    return table.assign(group=cores)


def _one_spelling(table: pd.DataFrame, column: str, source: str, notes: list[str]) -> pd.Series:
    """`7.0` beside `7`, and a patient's `p1` beside `P1`, are one name. `007` and `NA` are names too."""
    cells = table[column]
    unknown = (cells == "") | (cells.str.lower().isin(MISSING) & (cells != "NA"))
    refuse(table, unknown, source, column, "is empty. Fill it in.")
    if (cells == "NA").any():
        notes.append(f"'NA' is taken as the name of one {column}. If it means unknown, fill those in.")
    return _merged(cells, partial(unicodedata.normalize, "NFC") if column == "slide" else loosely)


def _merged(cells: pd.Series, key: Callable[[str], str]) -> pd.Series:
    first: dict[str, str] = {}
    keys = {name: re.sub(r"^(\d+)[.,]0$", r"\1", key(name)) for name in sorted(cells.unique())}
    return cells.map({name: first.setdefault(own, name) for name, own in keys.items()}).astype(object)


def _from_paths(table: pd.DataFrame, regex: str, source: str) -> pd.Series:
    try:
        pattern = re.compile(regex)
    except re.error as error:
        raise InputError(f"--group-from {regex!r} is no regular expression: {error}.") from None
    part = "group" if "group" in pattern.groupindex else min(pattern.groups, 1)

    def group(path: str, label: str) -> str:
        """Without any class or split folder that the match took in: a patient can be in several."""
        *folders, last = (((match := pattern.search(path)) and match[part]) or "").split("/")
        return "/".join(
            [*(name for name in folders if loosely(name) != loosely(label) and not split_of(name)), last]
        )

    groups = pd.Series(
        list(map(group, table["id"], table["label"], strict=True)), index=table.index, dtype=object
    )
    refuse(table, groups == "", source, "id", f"does not match --group-from '{regex}'.")
    return groups
