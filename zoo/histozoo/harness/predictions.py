"""Cutting, joining and checking the predictions that pass between plugins."""

from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Predictions
from histozoo.api.errors import InputError


def checked(probabilities: Any, shape: tuple[int, ...], who: str) -> Array:
    values = np.asarray(probabilities, float)
    if values.shape != shape:
        raise InputError(f"{who} returned probabilities of shape {values.shape}, not {shape}.")
    if not ((values >= 0).all() and np.allclose(values.sum(axis=-1), 1, atol=1e-2)):
        raise InputError(f"{who} returned values that are no probabilities: each row must sum to 1.")
    return values / values.sum(axis=-1, keepdims=True)


def take(whole: Predictions, rows: Array) -> Predictions:
    """`rows` rise."""
    is_run = len(rows) and rows[-1] - rows[0] + 1 == len(rows)  # as a slide's patches are: no copy is needed
    features = (
        None if whole.features is None else whole.features[slice(rows[0], rows[-1] + 1) if is_run else rows]
    )
    table = whole.table.iloc[rows].reset_index(drop=True)
    return Predictions(
        table, whole.classes, whole.probabilities[rows], whole.predicted[rows], whole.reasons[rows], features
    )


def by_slide(table: pd.DataFrame) -> dict[str, Array]:
    """Row numbers. Samples without slides are one batch."""
    return table.groupby("slide", sort=False).indices if "slide" in table else {"": np.arange(len(table))}
