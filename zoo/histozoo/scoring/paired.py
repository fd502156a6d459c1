"""Standard errors of an AUC, and tests between two AUCs on the same cases.

Hanley and McNeil, Radiology 1982 and 1983; DeLong, DeLong and Clarke-Pearson, Biometrics 1988.
Scores are (draws, cases): a row's AUC is the mean over its draws of the training data.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from histozoo.api.contracts import Array
from histozoo.api.records import AucTest

LEAST_CLUSTERS = 5
_MOST_CORRELATION = 0.9  # where the 1983 table ends. Nearer 1, any gap at all would count
_REPLICATES = 2000


@dataclass(frozen=True)
class Difference:
    z: float
    p: float
    """Two-sided."""


def placements(positive: Array, scores: Array) -> tuple[Array, Array]:
    """The share of negatives that each positive beats, and of positives that beat each negative."""
    return _below(scores[positive], scores[~positive]), 1 - _below(scores[~positive], scores[positive])


def standard_error(positive: Array, scores: Array, form: Literal["exponential", "delong"]) -> float:
    """Of one draw's AUC. The first form is Hanley and McNeil's."""
    wins, losses = placements(positive, scores)
    area, m, n = wins.mean(), len(wins), len(losses)
    if form == "delong":
        return float(np.sqrt(wins.var(ddof=1) / m + losses.var(ddof=1) / n))
    q1, q2 = area / (2 - area), 2 * area**2 / (1 + area)
    spread = area * (1 - area) + (m - 1) * (q1 - area**2) + (n - 1) * (q2 - area**2)
    return float(np.sqrt(max(0, spread) / (m * n)))


def compare(
    test: AucTest, positive: Array, first: Array, second: Array, clusters: Array | None = None
) -> Difference | None:
    """None with one case of a class, or few clusters. Hanley and McNeil's test knows no clusters.

    With several draws, their scatter counts too, so one lucky subset is no gain.
    """
    n_clusters = len(positive) if clusters is None or test == "hanley-mcneil" else len(pd.unique(clusters))
    if min(positive.sum(), (~positive).sum()) < 2 or n_clusters < LEAST_CLUSTERS:
        return None
    first, second = np.atleast_2d(first), np.atleast_2d(second)
    placed = [[placements(positive, draw) for draw in scores] for scores in (first, second)]
    areas = [np.array([wins.mean() for wins, _ in draws]) for draws in placed]
    if test == "hanley-mcneil":
        variance = _hanley_mcneil(positive, first, second, areas)
    elif test == "bootstrap":
        variance = _bootstrap(
            positive, first, second, np.arange(len(positive)) if clusters is None else clusters
        )
    else:
        gaps = [
            np.mean([own[side] for own in placed[0]], 0) - np.mean([own[side] for own in placed[1]], 0)
            for side in (0, 1)
        ]
        variance = sum(
            _variance_of_mean(gap, None if clusters is None else clusters[rows])
            for gap, rows in zip(gaps, (positive, ~positive), strict=True)
        )
    scatter, freedom = _scatter(*areas)
    gap, total = areas[0].mean() - areas[1].mean(), variance + scatter
    if not total > 1e-24:  # equal rankings, or two that are each perfect or perfectly wrong
        return Difference(0.0, 1.0) if abs(gap) < 1e-12 else None
    # Satterthwaite's degrees of freedom. Single cases count as endless, as in the published tests.
    doubt = scatter**2 / freedom + (variance**2 / (n_clusters - 1) if n_clusters < len(positive) else 0)
    z = float(gap / np.sqrt(total))
    tail = special.stdtr(total**2 / doubt, -abs(z)) if doubt else special.ndtr(-abs(z))
    return Difference(z, float(2 * tail))


def _scatter(first: Array, second: Array) -> tuple[float, int]:
    """The variance that the draws give the difference of two means, and its degrees of freedom."""
    if max(len(first), len(second)) == 1:
        return 0.0, 1
    if len(first) == len(second):
        return (first - second).var(ddof=1) / len(first), len(first) - 1
    fewer, more = sorted((first, second), key=len)
    spread = fewer.var(ddof=1) if len(fewer) > 1 else more.var(ddof=1)
    return spread / len(fewer) + more.var(ddof=1) / len(more), (len(fewer) - 1 or len(more) - 1)


def _below(values: Array, others: Array) -> Array:
    others = np.sort(others)
    beaten = np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")
    return beaten / (2 * len(others))


def _variance_of_mean(values: Array, clusters: Array | None) -> float:
    """Summed within clusters first, since their cases are not independent."""
    sums = values - values.mean()
    sums = sums if clusters is None else np.bincount(pd.factorize(clusters)[0], sums)
    return float((sums**2).sum() * len(sums) / max(len(sums) - 1, 1) / len(values) ** 2)


def _hanley_mcneil(positive: Array, first: Array, second: Array, areas: list[Array]) -> float:
    """The 1983 paper reads the areas' correlation from a table. This solves that table's binormal model."""
    errors = [
        np.mean([standard_error(positive, draw, "exponential") for draw in own]) for own in (first, second)
    ]
    within = np.mean(
        [_correlation(first.mean(0)[rows], second.mean(0)[rows]) for rows in (positive, ~positive)]
    )
    level = special.ndtri(np.clip(np.mean([own.mean() for own in areas]), 0.001, 0.999))

    def covariance(rho: float) -> float:
        both = special.ndtr(level) - 2 * special.owens_t(level, np.sqrt((1 - rho) / (1 + rho)))
        return both - special.ndtr(level) ** 2

    r = covariance(min(float(within), _MOST_CORRELATION) / 2) / covariance(0.5)
    return float(errors[0] ** 2 + errors[1] ** 2 - 2 * r * errors[0] * errors[1])


def _correlation(a: Array, b: Array) -> float:
    """Of normal scores, since the model is binormal and probabilities are not."""
    scores = [special.ndtri(pd.Series(each).rank().to_numpy() / (len(each) + 1)) for each in (a, b)]
    return float(np.corrcoef(*scores)[0, 1]) if all(np.ptp(each) for each in scores) else 0.0


def _bootstrap(positive: Array, first: Array, second: Array, clusters: Array) -> float:
    """A replicate only reweights the wins of one cluster's positives over another's negatives."""
    codes, names = pd.factorize(clusters)
    ups, downs, size = codes[positive], codes[~positive], len(names)
    order = np.argsort(downs, kind="stable")
    members = np.split(order, np.searchsorted(downs[order], np.arange(1, size)))
    wins = np.zeros((size, size))
    for sign, draws in ((1, first), (-1, second)):
        for scores in draws:
            rising = np.argsort(scores[positive])
            high, low = scores[positive][rising], scores[~positive]
            for cluster, rows in enumerate(members):
                if len(rows):
                    beaten = _below(high, low[rows]) * len(rows)
                    wins[:, cluster] += sign / len(draws) * np.bincount(ups[rising], beaten, size)
    weights = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), _REPLICATES)
    pairs = (weights @ np.bincount(ups, minlength=size)) * (weights @ np.bincount(downs, minlength=size))
    gaps = ((weights @ wins) * weights).sum(axis=1)[pairs > 0] / pairs[pairs > 0]
    return float(gaps.var(ddof=1)) if len(set(ups.tolist())) > 1 else float("nan")
