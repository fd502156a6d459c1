"""The ways in which a table says where a block lies, brought to one: `slide`, `x` and `y`."""

import pandas as pd


def with_positions(table: pd.DataFrame) -> pd.DataFrame:
    """`field`, `column` and `row` count only where they place blocks: elsewhere they mean other things."""
    columns, fields = table.filter(["column", "row"]), table.get("field")
    table = table.drop(columns=["field", *columns], errors="ignore")
    is_grid = columns.shape[1] == 2 and columns.stack().str.fullmatch(r"[\d.,eE+]*\d").mean() > 0.5
    if (
        is_grid
        and "x" not in table
        and (fields is not None or "slide" in table or table["path"].duplicated().any())
    ):
        table = table.assign(x=columns["column"], y=columns["row"])
    if fields is None or not fields.any() or not {"x", "y"} <= set(table) or lists_blocks(table):
        return table
    if "slide" in table and not table.duplicated(["slide", "x", "y"]).any():
        return table  # the positions count on the slide, whichever field a patch was seen in
    for column in (name for name in ("slide", "patient", "group") if name in table):
        # Fields are often numbered from 1 on each slide or patient.
        if table[column].str.casefold().groupby(fields).nunique().max() > 1:
            fields = (table[column] + "/" + fields).where(fields != "", "")
    return by_slide(table).assign(slide=fields)


def lists_blocks(table: pd.DataFrame) -> bool:
    """Whether its rows are places in larger images, and not files of their own."""
    return {"x", "y"} <= set(table) and 2 * table["path"].nunique() <= len(
        table.drop_duplicates(["path", "x", "y"])
    )


def by_slide(table: pd.DataFrame) -> pd.DataFrame:
    """For a table of fields: those from one slide stay together, where no patient is named."""
    is_group = "slide" in table and not {"group", "patient"} & set(table)
    return (
        table.rename(columns={"slide": "group"}) if is_group else table.drop(columns="slide", errors="ignore")
    )
