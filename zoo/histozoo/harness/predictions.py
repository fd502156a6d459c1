"""Cutting, joining and checking the predictions that pass between plugins."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array, Patches, Predictions
from histozoo.api.errors import InputError
from histozoo.api.records import Aggregator

_PROVIDED = ("features", "pixels", "network", "trainer", "predictions", "members")


def checked(probabilities: Any, shape: tuple[int, ...], who: str) -> Array:
    values = np.asarray(probabilities, float)
    if values.shape != shape:
        raise InputError(f"{who} returned probabilities of shape {values.shape}, not {shape}.")
    if not ((values >= 0).all() and np.allclose(values.sum(axis=-1), 1, atol=1e-2)):
        raise InputError(f"{who} returned values that are no probabilities: each row must sum to 1.")
    return values / values.sum(axis=-1, keepdims=True)


def lacking(record: Any, table: pd.DataFrame) -> list[str]:
    """The columns that a plugin needs and that some sample is without."""
    columns = [need for need in record.needs if need not in _PROVIDED]
    columns += ["slide"] if isinstance(record, Aggregator) else []
    return [name for name in columns if name not in table or table[name].isna().any()]


def judge(model: Any, patches: Patches, classes: Sequence[str], who: str) -> tuple[Array, Array]:
    """A strategy's probabilities, and the positions of the classes that it chooses."""
    own = checked(model.predict_proba(patches), (len(patches), len(classes)), who)
    chosen = model.predict(patches) if hasattr(model, "predict") else None
    return own, own.argmax(axis=1) if chosen is None else chosen


def predictions_of(
    table: pd.DataFrame, classes: tuple[str, ...] = (), judged: Sequence[Array] = ()
) -> Predictions:
    """With nothing judged: the patches alone."""
    blank = np.full(len(table), "", dtype=object)
    if not judged:
        return Predictions(table, (), np.empty((len(table), 0)), blank, blank)
    return Predictions(table, classes, judged[0], np.array(classes, dtype=object)[judged[1]], blank)


def combine(model: Any, name: str, members: Sequence[Predictions]) -> Predictions:
    first, found = members[0], model.combine(members)
    if not isinstance(found, Predictions) or not set(found.predicted) <= set(first.classes):
        raise InputError(f"{name} must return Predictions of its members' classes.")
    chances = checked(found.probabilities, first.probabilities.shape, name)
    return Predictions(
        first.table, first.classes, chances, np.asarray(found.predicted, object), first.reasons
    )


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
