"""Intervals and paired tests for any headline score, by leaving out one group at a time.

With the 5 to 20 patients of a usual test set, a percentile bootstrap is too narrow. The jackknife
with Student's t is not, needs no random draws, and takes one pass over the predictions.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from histozoo.api.contracts import Array

LEVEL = 0.05
_MOST_BLOCKS = 1000


@dataclass(frozen=True)
class Estimate:
    draws: Array
    """The score in each draw of the training data."""
    left_out: Array
    """Their mean without each block of the test data."""

    @property
    def value(self) -> float:
        return float(self.draws.mean())


@dataclass(frozen=True)
class Gaps:
    """Each is (rows, rows): the first row less the second."""

    difference: Array
    margin: Array
    """Half of the 95% interval."""
    p: Array


def blocks_of(groups: Array) -> Array:
    """A number for each case. Past a thousand, groups are pooled at random, which costs no accuracy."""
    codes = pd.factorize(groups)[0]
    return (np.random.default_rng(0).permutation(codes.max() + 1)[codes] % _MOST_BLOCKS).astype(np.int16)


def leave_out(
    truth: Array, guess: Array, chances: Array, blocks: Array, ranks: Array | None, positive: int | None
) -> dict[str, Array]:
    """Each score without each block; NaN where it is then undefined. Classes are columns of `chances`."""
    size, n_classes = int(blocks.max()) + 1, chances.shape[1]

    def rest(classes: Array, weights: Array | None = None) -> Array:
        own = np.bincount(blocks.astype(int) * n_classes + classes, weights, size * n_classes)
        return (by_block := own.reshape(size, n_classes)).sum(axis=0) - by_block

    def mean(values: Array) -> Array:
        return np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1)

    hits, support, given = rest(truth, truth == guess), rest(truth), rest(guess)
    scored = np.unique(truth) if positive is None else [positive]
    with np.errstate(divide="ignore", invalid="ignore"):
        found = {
            "accuracy": hits.sum(axis=1) / support.sum(axis=1),
            "balanced_accuracy": mean(hits / support),
            "macro_f1": mean(np.where(support > 0, 2 * hits / (support + given), np.nan)),
            "auc": mean(np.transpose([_auc(truth == k, chances[:, k], blocks) for k in scored])),
        }
        if positive is not None:
            found |= {
                "sensitivity": (hits / support)[:, positive],
                "specificity": (hits / support)[:, 1 - positive],
            }
        if ranks is not None:
            apart = np.subtract.outer(ranks, ranks) ** 2
            by_chance = ((support @ apart) * given).sum(axis=1) / support.sum(axis=1)
            found["kappa"] = 1 - rest(truth, apart[truth, guess]).sum(axis=1) / by_chance
    return found


def _auc(positive: Array, scores: Array, blocks: Array) -> Array:
    """Leaving a block out loses the pairs of its positives and of its negatives; its own are in both."""
    order = np.argsort(scores)
    positive, scores, blocks, size = positive[order], scores[order], blocks[order], blocks.max() + 1
    is_new = np.r_[True, scores[1:] != scores[:-1]]
    wins = np.bincount(blocks, positive * _before(~positive, is_new), size)
    losses = np.bincount(blocks, ~positive * (positive.sum() - _before(positive, is_new)), size)
    ups, downs = (np.bincount(blocks, own, size) for own in (positive, ~positive))

    order = np.argsort(blocks, kind="stable")
    positive, scores, blocks = positive[order], scores[order], blocks[order]
    is_new = np.r_[True, (scores[1:] != scores[:-1]) | (blocks[1:] != blocks[:-1])]
    within = np.bincount(blocks, positive * _before(~positive, is_new), size) - ups * (downs.cumsum() - downs)
    return (wins.sum() - wins - losses + within) / ((ups.sum() - ups) * (downs.sum() - downs))


def _before(marked: Array, is_new: Array) -> Array:
    """For each of some sorted values, how many marked ones come earlier. A tie counts half."""
    runs = is_new.cumsum() - 1
    counts = np.bincount(runs, marked)
    return (counts.cumsum() - counts / 2)[runs]


def interval(estimate: Estimate, lowest: float = 0.0) -> list[float] | None:
    """Wilson's, for as many independent cases as the variance is worth (Korn and Graubard, 1998).

    So it stays within the score's range, and a perfect score has an interval too.
    """
    if not (found := _variances([estimate], against_zero=True)):
        return None
    variance, freedom = (float(each[0, 1]) for each in found)
    share, variance = (estimate.value - lowest) / (1 - lowest), variance / (1 - lowest) ** 2
    cases = (
        share * (1 - share) / variance if min(variance, share, 1 - share) > 1e-15 else len(estimate.left_out)
    )
    pull = special.stdtrit(freedom, 1 - LEVEL / 2) ** 2 / cases
    half = np.sqrt(pull * max(share * (1 - share), 0) + pull**2 / 4)
    return [
        float(lowest + (1 - lowest) * np.clip((share + pull / 2 + own) / (1 + pull), 0, 1))
        for own in (-half, half)
    ]


def gaps(estimates: Sequence[Estimate]) -> Gaps | None:
    """Between every two scores of the same cases."""
    if not (found := _variances(estimates)):
        return None
    (variance, freedom), values = found, [each.value for each in estimates]
    difference, error = np.subtract.outer(values, values), np.sqrt(variance)
    p = 2 * special.stdtr(freedom, -abs(difference) / error.clip(1e-12))
    # A gap that is the same in every block has no variance. All that speaks for it is the sign test.
    p = np.where(
        error > 1e-9, p, np.where(abs(difference) > 1e-12, 0.5 ** (len(estimates[0].left_out) - 1), 1)
    )
    return Gaps(difference, error * special.stdtrit(freedom, 1 - LEVEL / 2), p)


def holm(p: Array) -> Array:
    """A symmetric table of p-values, corrected for all pairs, as the best row was picked from among them."""
    pairs, corrected = np.triu_indices(len(p), 1), np.zeros_like(p)
    order = np.argsort(p[pairs])
    steps = np.maximum.accumulate(p[pairs][order] * np.arange(len(order), 0, -1)).clip(max=1)
    corrected[pairs[0][order], pairs[1][order]] = steps
    return corrected + corrected.T + np.eye(len(p))


def _variances(estimates: Sequence[Estimate], against_zero: bool = False) -> tuple[Array, Array] | None:
    """Of each difference, with Satterthwaite's degrees of freedom. The scatter of the draws counts too."""
    left_out = np.array([each.left_out for each in estimates])
    if (size := left_out.shape[1]) < 2 or not np.isfinite(left_out).all():
        return None
    draws = [each.draws for each in estimates]
    if against_zero:
        left_out, draws = np.r_[left_out, 0 * left_out], [*draws, 0 * draws[0]]

    def of_differences(rows: Array) -> Array:
        """Sums of squares."""
        rows = rows - rows.mean(axis=1, keepdims=True)
        return np.array([((rows - own) ** 2).sum(axis=1) for own in rows])

    cases, counts = of_differences(left_out) * (size - 1) / size, np.array([len(own) for own in draws])
    fewest = counts[counts > 1].min(initial=counts.max())
    if counts.min() == counts.max():  # equal draws hold the same groups for every recipe
        scatter = of_differences(np.array(draws)) / max(fewest * (fewest - 1), 1)
    else:
        alone = [own.var(ddof=1) / len(own) if len(own) > 1 else 0 for own in draws]
        scatter = np.add.outer(alone, alone)
    total, doubt = cases + scatter, cases**2 / (size - 1) + scatter**2 / max(fewest - 1, 1)
    return total, np.divide(total**2, doubt, out=np.full_like(total, size - 1), where=doubt > 1e-40)
