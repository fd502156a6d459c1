"""Linear SVMs, one class against one, decoded as error-correcting output codes."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import softmax

from histozoo_plugins.heads.base import Array, Inner, TunedHead, lowest
from histozoo_plugins.heads.linear import FINAL_TOLERANCE, GRID, TUNING_TOLERANCE
from histozoo_plugins.heads.solver import Solver, squared_hinge

_DEFAULT_C = 0.01


def decode(duels: Array, n_classes: int) -> Array:
    """Each class's mean hinge loss over its duels: Allwein, Schapire and Singer, JMLR 2000.

    `duels` has a column for each pair of classes, (0, 1), (0, 2) and so on, positive for the second.
    Unlike a vote, a narrow win counts for little and a heavy defeat for much.
    """
    losses = np.zeros((len(duels), n_classes))
    for margins, (first, second) in zip(duels.T, combinations(range(n_classes), 2), strict=True):
        losses[:, first] += np.maximum(1 + margins, 0)
        losses[:, second] += np.maximum(1 - margins, 0)
    return losses / (n_classes - 1)


class EcocSVM(TunedHead):
    def __init__(self, C: float | None = None, balanced: bool = True) -> None:
        self.C, self.balanced = C, balanced

    def _fit(self, X: Array, labels: Array, inner: Inner | None) -> None:
        pairs = list(combinations(range(len(self.classes_)), 2))
        folds = [fit for fit, _ in inner.folds] if inner else []
        weights = np.zeros((len(folds) + 1, len(X)))  # the last row is the final fit's
        for at, fit in enumerate([*folds, np.arange(len(X))]):
            weights[at, fit] = self.weights(labels[fit])
        grid = [self.C or _DEFAULT_C] if self.C or not inner else GRID
        duels = [_Duel(X, labels, pair, weights) for pair in pairs]
        C, self.scale_, starts = grid[0], 1.0, [duel.models[:1] for duel in duels]
        if inner:
            C, self.scale_, starts = lowest(self._trials(X, duels, grid, inner))
        self.planes_ = np.stack([duel.finish(start, C) for duel, start in zip(duels, starts, strict=True)])
        self.details_ = {"C": float(f"{C:.3g}"), "tuned": bool(inner and not self.C)}

    def _trials(
        self, X: Array, duels: list["_Duel"], grid: Array | list[float], inner: Inner
    ) -> Iterator[tuple[float, tuple[float, float, list[Array]]]]:
        checked = [X[check] for _, check in inner.folds]
        for C in grid:
            planes = np.stack([duel.advance(C) for duel in duels], axis=1)
            scale, loss = inner.calibrate(np.concatenate(list(map(self._scores, checked, planes))))
            yield loss, (C, scale, [duel.models.mean(axis=0, keepdims=True) for duel in duels])

    def _scores(self, X: Array, planes: Array) -> Array:
        return -decode((X @ planes[:, :-1].T + planes[:, -1]).astype(float), len(self.classes_))

    def _probabilities(self, X: Array) -> Array:
        return softmax(self.scale_ * self._scores(X, self.planes_), axis=1)


class _Duel:
    """One pair's SVM in each inner fold. It copies its rows only while it works, to bound the memory."""

    def __init__(self, X: Array, labels: Array, pair: tuple[int, int], weights: Array) -> None:
        self.X, self.rows = X, np.flatnonzero(np.isin(labels, pair))
        self.weights, own = weights[:, self.rows], X[self.rows]
        self.centre = own.mean(axis=0)
        self.solver = Solver(own - self.centre, labels[self.rows] == pair[1], squared_hinge, binary=True)
        self.models = self.solver.zeros(max(1, len(weights) - 1))
        self.solver.X = X[:0]

    def advance(self, C: float) -> Array:
        self.models = self._solve(self.models, self.weights[:-1], C, TUNING_TOLERANCE)
        return self._planes(self.models)

    def finish(self, start: Array, C: float) -> Array:
        return self._planes(self._solve(start, self.weights[-1:], C, FINAL_TOLERANCE))[0]

    def _solve(self, start: Array, weights: Array, C: float, tolerance: float) -> Array:
        self.solver.X = self.X[self.rows]
        self.solver.X -= self.centre
        models, _ = self.solver.solve(start, weights, C, tolerance)
        self.solver.X = self.X[:0]
        return models

    def _planes(self, models: Array) -> Array:
        """(fits, width + 1), for rows that are not centred."""
        slopes = models[:, 0, :-1]
        return np.c_[slopes, models[:, 0, -1] - slopes @ self.centre]
