"""The ways in which a table says where a block lies, brought to one: `slide`, `x` and `y`."""

import pandas as pd


def with_positions(table: pd.DataFrame) -> pd.DataFrame:
    """`field`, `column` and `row` count only where they place blocks: elsewhere they mean other things."""
    columns, fields = table.filter(["column", "row"]), table.get("field")
    table = table.drop(columns=["field", *columns], errors="ignore")
    if columns.shape[1] == 2 and "x" not in table:
        are_numbers = columns.stack().str.fullmatch(r"[\d.,eE+]*\d")
        # Where rows share a picture they can be nothing else, so a faulty one is named later.
        are_shared = 2 * table["path"].nunique() <= len(table)
        if are_shared or ((fields is not None or "slide" in table) and are_numbers.all()):
            table = table.assign(x=columns["column"], y=columns["row"])
    if fields is None or fields.nunique() < 2 or not {"x", "y"} <= set(table) or lists_blocks(table):
        return table
    if "slide_label" in table:
        return table  # its slides are what is scored
    if "slide" in table and not table.duplicated(["slide", "x", "y"]).any():
        return table  # the positions count on the slide, whichever field a patch was seen in
    for column in (name for name in ("slide", "patient", "group") if name in table):
        # Fields are often numbered from 1 on each slide or patient.
        if table[column].str.casefold().groupby(fields).nunique().max() > 1:
            fields = (table[column] + "/" + fields).where(fields != "", "")
    return by_slide(table).assign(slide=fields)


def lists_blocks(table: pd.DataFrame) -> bool:
    """Whether its rows are places in larger images, and not files of their own."""
    place = ["path", "x", "y"]
    return {"x", "y"} <= set(table) and 2 * table["path"].nunique() <= len(table.drop_duplicates(place))


def by_slide(table: pd.DataFrame) -> pd.DataFrame:
    """For a table of fields: those from one slide stay together, where no patient is named."""
    if {"group", "patient"} & set(table):
        return table.drop(columns="slide", errors="ignore")
    return table.rename(columns={"slide": "group"})
