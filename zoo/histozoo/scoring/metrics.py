"""Scores of pooled predictions. One that is undefined is None, never 0."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from histozoo.api.contracts import Array


def score(
    labels: Array,
    predicted: Array,
    probabilities: Array,
    classes: Sequence[str],
    ranks: Mapping[str, float] | None = None,
    background: str | None = None,
) -> dict[str, Any]:
    """Means run over the classes that `labels` holds. `classes` names the columns of `probabilities`.

    Of two classes, the positive one is the second, unless that is the `background`.
    """
    names = [*classes, *sorted(set(labels) - set(classes))]
    index, size = pd.Index(names, dtype=object), len(names)
    truth, guess = index.get_indexer(labels), index.get_indexer(predicted)
    confusion = np.bincount(truth * size + guess, minlength=size**2).reshape(size, size)
    hits, support, given = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    probabilities = np.pad(probabilities, ((0, 0), (0, size - len(classes))))  # a class never trained on
    per_class: dict[str, Any] = {
        name: {
            "n": int(support[k]),
            "recall": _ratio(hits[k], support[k]),
            "precision": _ratio(hits[k], given[k]),
            "f1": _ratio(2 * hits[k], support[k] + given[k]) if support[k] else None,
            "auc": auc(truth == k, probabilities[:, k]),
        }
        for k, name in enumerate(names)
    }

    more: dict[str, Any] = {}
    if size == 2:
        k = int(names[1] != background)
        own, other = per_class[names[k]], per_class[names[1 - k]]
        more = {"auc": own["auc"], "positive": names[k], "roc": roc(truth == k, probabilities[:, k])}
        more |= {"sensitivity": own["recall"], "specificity": other["recall"]}
    if ranks and ranks.keys() >= set(names):
        more |= ordinal(confusion, [ranks[name] for name in names])
    return {
        "n": len(labels),
        "accuracy": _ratio(float(hits.sum()), len(labels)),
        "balanced_accuracy": class_mean(per_class, "recall", names),
        "macro_f1": class_mean(per_class, "f1", names),
        "auc": class_mean(per_class, "auc", names),
        **calibration(truth == guess, probabilities[np.arange(len(guess)), guess]),
        **more,
        "per_class": per_class,
        "confusion": confusion.tolist(),
    }


def class_mean(per_class: Mapping[str, Any], metric: str, names: Sequence[str]) -> float | None:
    defined = [per_class[name][metric] for name in names if per_class[name][metric] is not None]
    return _ratio(sum(defined), len(defined))


def calibration(is_right: Array, confidence: Array) -> dict[str, Any]:
    """The mean gap between confidence and accuracy, in 15 bins of equal width (Guo et al., ICML 2017).

    `reliability` has each bin's cases, their summed confidence, and how many were right.
    """
    bins = np.ceil(15 * confidence).astype(int).clip(1, 15) - 1
    cases, sure, right = (np.bincount(bins, own, 15) for own in (None, confidence, is_right))
    error = _ratio(np.abs(right - sure).sum(), len(confidence))
    return {
        "calibration_error": error,
        "reliability": [own.round(7).tolist() for own in (cases, sure, right)],
    }


def changes(labels: Array, before: Array, after: Array) -> dict[str, int]:
    """What correction did. The rest of the changed were wrong, and still are."""
    is_changed = before != after
    kinds = {
        "changed": is_changed,
        "mended": is_changed & (after == labels),
        "broken": is_changed & (before == labels),
    }
    return {name: int(own.sum()) for name, own in kinds.items()}


def over_draws(draws: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The mean of several `score`s of the same samples. Each one's headline figures stay, under `draws`."""
    if len(draws) == 1:
        return draws[0]

    def mean(values: Sequence[Any]) -> Any:
        first, *rest = [value for value in values if value is not None] or [None]
        if isinstance(first, dict):
            return {key: mean([each[key] for each in values]) for key in first}
        return first if all(each == first for each in rest) else np.mean([first, *rest], axis=0).tolist()

    headlines = [name for name, value in draws[0].items() if isinstance(value, float)]
    return mean(draws) | {"draws": {name: [each[name] for each in draws] for name in headlines}}


def roc(positive: Array, scores: Array) -> list[float] | None:
    """Sensitivity at false-positive rates of 0, 0.02, ..., 1. Ties run along a diagonal."""
    if positive.all() or not positive.any():
        return None
    levels = np.unique(-scores, return_inverse=True)[1]
    hits, alarms = (np.r_[0, np.bincount(levels, own).cumsum() / own.sum()] for own in (positive, ~positive))
    return np.interp(np.linspace(0, 1, 51) + 1e-12, alarms, hits).round(3).tolist()


def ordinal(confusion: Array, ranks: Sequence[float]) -> dict[str, float | None]:
    """Cohen's kappa with quadratic weights, and the mean absolute error in steps of the scale."""
    apart = np.abs(np.subtract.outer(ranks, ranks))
    by_chance = np.outer(confusion.sum(axis=1), confusion.sum(axis=0)) / confusion.sum()
    left = _ratio((confusion * apart**2).sum(), (by_chance * apart**2).sum())
    return {
        "kappa": None if left is None else 1 - left,
        "mae": _ratio((confusion * apart).sum(), confusion.sum()),
    }


def auc(positive: Array, scores: Array) -> float | None:
    """The chance that a positive outscores a negative, a tie counting half."""
    negatives, positives = np.sort(scores[~positive]), np.sort(scores[positive])
    beaten = sum(np.searchsorted(negatives, positives, side).sum() for side in ("left", "right"))
    return _ratio(beaten / 2, positive.sum() * len(negatives))


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
