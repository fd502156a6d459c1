"""The table in predictions.csv and slide_predictions.csv."""

from pathlib import Path

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Predictions
from histozoo.data.splits import Fold
from histozoo.report.spreadsheet import read_csv

_DIGITS = 6


def prediction_table(predictions: Predictions, labels: Array, split: str, fold: Fold) -> pd.DataFrame:
    known = predictions.table
    columns = {"id": known["id"], "split": split, "fold": fold.name, "draw": fold.draw}
    columns |= {"label": labels, "predicted": predictions.predicted}
    columns |= dict(
        zip([f"p_{name}" for name in predictions.classes], rounded(predictions.probabilities).T, strict=True)
    )
    columns |= {name: known[name] for name in ("group", "site", "slide", "x", "y") if name in known}
    return pd.DataFrame(columns)


def rounded(probabilities: Array) -> Array:
    """Six digits of the distance from 0 or 1: sure predictions do not tie. Scores use these very values."""
    nearest_end = np.minimum(probabilities, 1 - probabilities).clip(1e-300, None)
    decimals = _DIGITS - 1 - np.floor(np.log10(nearest_end)).astype(int)
    pairs = zip(probabilities.ravel().tolist(), decimals.ravel().tolist(), strict=True)
    return np.reshape([round(value, places) for value, places in pairs], probabilities.shape)


def class_columns(table: pd.DataFrame) -> dict[str, str]:
    return {column[2:]: column for column in table if column.startswith("p_")}


def read_predictions(path: Path) -> pd.DataFrame:
    """In the order of the ids, as it was written, even if a spreadsheet has sorted it since."""
    numbers = {"draw": "int64"} | dict.fromkeys(("x", "y", "attention", "p_"), "float64")
    table = read_csv(path, lambda name: numbers.get(name) or numbers.get(name[:2], ""))
    if table["id"].is_monotonic_increasing:
        return table
    return table.sort_values([name for name in ("id", "draw") if name in table], ignore_index=True)


def first_draw(table: pd.DataFrame) -> pd.DataFrame:
    """The predictions that pictures and maps show."""
    return table[(table["draw"] == 0) & (table["split"] != "val")]
