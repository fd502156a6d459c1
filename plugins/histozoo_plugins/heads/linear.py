"""Logistic regression and linear SVMs."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from histozoo_plugins.heads.base import Array, Inner, TunedHead, lowest
from histozoo_plugins.heads.solver import Loss, Solver, cross_entropy, squared_hinge

GRID = 10 ** np.arange(-5, 2.1, 0.5)
# Shares of the objective that a further step may still promise.
TUNING_TOLERANCE, FINAL_TOLERANCE = 1e-3, 1e-6


class _Linear(TunedHead):
    default_C: ClassVar[float]
    calibrated: ClassVar[bool]
    """Whether scores are margins, which need a fitted factor to become logits."""
    loss_ = np.inf
    """On the inner folds, where there were any."""

    def __init__(self, C: float | None = None, balanced: bool = True) -> None:
        self.C, self.balanced = C, balanced

    def _objective(self, n_classes: int) -> tuple[Loss, float]:
        """The loss, and the factor that gives C its meaning in scikit-learn."""
        raise NotImplementedError

    def _fit(self, X: Array, labels: Array, inner: Inner | None) -> None:
        loss, factor = self._objective(len(self.classes_))
        solver = Solver(X, loss)
        C, self.scale_, start = self.C or self.default_C, 1.0, solver.zeros(1, len(self.classes_))
        if inner and (self.calibrated or not self.C):
            C, self.scale_, start, self.loss_ = lowest(self._trials(solver, labels, inner, factor))
        model, _ = solver.solve(
            start, self._one_hot(labels), self.weights(labels)[None], factor * C, FINAL_TOLERANCE
        )
        self.coef_, self.intercept_ = model[0, :, :-1], model[0, :, -1]
        self.details_ = {"C": float(f"{C:.3g}"), "tuned": bool(inner and not self.C)}

    def _trials(
        self, solver: Solver, labels: Array, inner: Inner, factor: float
    ) -> Iterator[tuple[float, tuple[float, float, Array, float]]]:
        weights = self.fold_weights(labels, [fit for fit, _ in inner.folds])
        models = solver.zeros(len(weights), len(self.classes_))
        for C in [self.C] if self.C else GRID:
            models, scores = solver.solve(
                models, self._one_hot(labels), weights, factor * C, TUNING_TOLERANCE
            )
            held_out = inner.held_out(scores)
            scale, loss = inner.calibrate(held_out) if self.calibrated else (1.0, inner.log_loss(held_out))
            yield loss, (C, scale, models.mean(axis=0, keepdims=True), loss)

    def _one_hot(self, labels: Array) -> Array:
        return labels == np.arange(len(self.classes_))[:, None]

    def margins(self, X: Array) -> Array:
        """One column a class, for features that are already scaled."""
        return (X @ self.coef_.T + self.intercept_).astype(float)

    def _probabilities(self, X: Array) -> Array:
        return softmax(self.scale_ * self.margins(X), axis=1)


class Logistic(_Linear):
    default_C, calibrated = 0.1, False

    def _objective(self, n_classes: int) -> tuple[Loss, float]:
        # With two classes scikit-learn penalises one vector, where a softmax has two of half its length.
        return cross_entropy, 0.5 if n_classes == 2 else 1.0


class LinearSVM(_Linear):
    default_C, calibrated = 0.01, True

    def _objective(self, n_classes: int) -> tuple[Loss, float]:
        return squared_hinge, 1.0
