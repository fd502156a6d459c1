"""Cutting, joining and checking the predictions that pass between plugins."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Predictions
from histozoo.api.errors import InputError, some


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


def widen(before: Predictions, added: Sequence[str]) -> Predictions:
    """With a column of zeros for each new class."""
    new = tuple(name for name in added if name not in before.classes)
    probabilities = np.pad(before.probabilities, ((0, 0), (0, len(new))))
    return replace(before, classes=before.classes + new, probabilities=probabilities)


def apply_corrector(corrector: Any, name: str, before: Predictions) -> Predictions:
    """Each changed patch gets the corrector's name, and its reason, after any earlier ones."""
    probabilities, predicted = before.probabilities.copy(), before.predicted.copy()
    blank = np.full(len(predicted), "", dtype=object)
    given, why = replace(before, reasons=blank), blank.copy()
    for rows in by_slide(before.table).values():
        after = corrector.correct(take(given, rows))
        if (
            not isinstance(after, Predictions)
            or after.table["id"].tolist() != before.table["id"].iloc[rows].tolist()
        ):
            raise InputError(f"{name} must return Predictions for the same patches, in the same order.")
        if unknown := (set(after.predicted) | set(after.classes)) - set(before.classes):
            listed = some(sorted(map(str, unknown)))
            raise InputError(f"{name} predicted {listed}. Give class names, and list new ones in `adds`.")
        probabilities[rows] = checked(after.probabilities, (len(rows), len(before.classes)), name)
        predicted[rows], why[rows] = after.predicted, after.reasons

    # A corrector that moves the probabilities and leaves `predicted` alone means the new likeliest class.
    likeliest = probabilities.argmax(axis=1)
    if (predicted == before.predicted).all():
        moved = likeliest != before.probabilities.argmax(axis=1)
        predicted[moved] = np.array(before.classes, dtype=object)[likeliest[moved]]
    reasons = before.reasons.copy()
    for at in np.flatnonzero(predicted != before.predicted):
        reasons[at] = "; ".join(filter(None, [reasons[at], f"{name}: {why[at]}" if why[at] else name]))
    return replace(before, probabilities=probabilities, predicted=predicted, reasons=reasons)
