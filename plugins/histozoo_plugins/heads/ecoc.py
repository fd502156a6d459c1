"""Linear SVMs, one class against one, decoded as error-correcting output codes."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from scipy.special import softmax

import histozoo
from histozoo_plugins.heads.base import Array, Inner, TunedHead, lowest
from histozoo_plugins.heads.linear import FINAL_TOLERANCE, GRID, TUNING_TOLERANCE
from histozoo_plugins.heads.solver import Solver, squared_hinge

_DEFAULT_C = 0.01
_MAX_CLASSES = 40  # the pairs are solved together, and their number grows with the square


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

    def check_classes(self, classes: Sequence[str]) -> None:
        if len(classes) > _MAX_CLASSES:
            raise histozoo.InputError(f"ecoc-svm takes up to {_MAX_CLASSES} classes. Use linear-svm.")

    def _fit(self, X: Array, labels: Array, inner: Inner | None) -> None:
        solver, rows = Solver(X, squared_hinge), np.arange(len(X))
        truth, weights = self._duels(labels, [rows])
        C, self.scale_, start = self.C or _DEFAULT_C, 1.0, solver.zeros(len(truth), 1)
        if inner:
            C, self.scale_, start = lowest(self._trials(solver, labels, inner))
        self.planes_ = solver.solve(start, truth, weights, C, FINAL_TOLERANCE)[0][:, 0]
        self.details_ = {"C": float(f"{C:.3g}"), "tuned": bool(inner and not self.C)}

    def _duels(self, labels: Array, folds: list[Array]) -> tuple[Array, Array]:
        """The solver's truth and weights for each pair in each fold. Other rows have no weight."""
        pairs = np.array(list(combinations(range(len(self.classes_)), 2)))
        first, second = labels == pairs.T[:, :, None]
        weights = self.fold_weights(labels, folds)[:, None] * (first | second)
        return np.tile(second, (len(folds), 1))[:, None], weights.reshape(-1, len(labels))

    def _trials(
        self, solver: Solver, labels: Array, inner: Inner
    ) -> Iterator[tuple[float, tuple[float, float, Array]]]:
        truth, weights = self._duels(labels, [fit for fit, _ in inner.folds])
        models, n_folds = solver.zeros(len(truth), 1), len(inner.folds)
        for C in [self.C] if self.C else GRID:
            models, scores = solver.solve(models, truth, weights, C, TUNING_TOLERANCE)
            scores = scores.reshape(n_folds, -1, len(labels))
            duels = inner.held_out(scores)
            scale, loss = inner.calibrate(-decode(duels, len(self.classes_)))
            yield loss, (C, scale, models.reshape(n_folds, -1, *models.shape[1:]).mean(axis=0))

    def _probabilities(self, X: Array) -> Array:
        duels = X @ self.planes_[:, :-1].T + self.planes_[:, -1]
        return softmax(-self.scale_ * decode(duels, len(self.classes_)), axis=1)
