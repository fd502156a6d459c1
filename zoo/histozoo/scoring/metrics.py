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
) -> dict[str, Any]:
    """Means run over the classes that `labels` holds. `classes` names the columns of `probabilities`."""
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

    def mean(metric: str) -> float | None:
        defined = [each[metric] for each in per_class.values() if each[metric] is not None]
        return _ratio(sum(defined), len(defined))

    return {
        "n": len(labels),
        "accuracy": _ratio(hits.sum(), len(labels)),
        "balanced_accuracy": mean("recall"),
        "macro_f1": mean("f1"),
        "auc": per_class[names[1]]["auc"] if size == 2 else mean("auc"),
        **(
            ordinal(confusion, [ranks[name] for name in names])
            if ranks and ranks.keys() >= set(names)
            else {}
        ),
        "per_class": per_class,
        "confusion": confusion.tolist(),
    }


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
    negatives = np.sort(scores[~positive])
    beaten = sum(np.searchsorted(negatives, scores[positive], side).sum() for side in ("left", "right"))
    return _ratio(beaten / 2, positive.sum() * len(negatives))


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
