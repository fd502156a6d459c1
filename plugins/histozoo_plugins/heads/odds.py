"""Proportional odds: one score a patch, and a threshold between each class and the next.

McCullagh, J R Stat Soc B 1980.
"""

from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

import histozoo
from histozoo_plugins.heads.base import Array, Inner, TunedHead, lowest
from histozoo_plugins.heads.linear import GRID
from histozoo_plugins.heads.solver import leading_axes

_DEFAULT_C = 0.1


def log_chances(upper: Array, lower: Array) -> Array:
    """log(expit(upper) - expit(lower)), which stays exact where both are near 0 or near 1."""
    return log_expit(upper) + log_expit(-lower) + np.log(-np.expm1(np.minimum(lower - upper, -1e-12)))


class Ordinal(TunedHead):
    def __init__(self, C: float | None = None, balanced: bool = True) -> None:
        self.C, self.balanced = C, balanced

    def fit(
        self, X: Array, y: Array, inner_folds: histozoo.InnerFolds = (), ranks: Array | None = None
    ) -> Self:
        self.steps_ = np.argsort(np.argsort(np.unique(y) if ranks is None else ranks))
        return super().fit(X, y, inner_folds)

    def _fit(self, X: Array, labels: Array, inner: Inner | None) -> None:
        self.axes_, self.variances_ = leading_axes(X)
        n_classes = len(self.classes_)
        thresholds = logit(np.arange(1, n_classes) / n_classes)
        C, start = self.C or _DEFAULT_C, (np.zeros(X.shape[1], np.float32), thresholds)
        if inner and not self.C:
            C, start = lowest(self._trials(X, labels, inner, start))
        self.coef_, self.thresholds_ = self._solve(X, labels, C, start, 1e-9)
        self.details_ = {"C": float(f"{C:.3g}"), "tuned": bool(inner and not self.C)}

    def _trials(
        self, X: Array, labels: Array, inner: Inner, start: tuple[Array, Array]
    ) -> Iterator[tuple[float, tuple[float, tuple[Array, Array]]]]:
        models, parts = [start] * len(inner.folds), [(X[fit], labels[fit]) for fit, _ in inner.folds]
        for C in GRID:
            models = [self._solve(*part, C, model, 1e-5) for part, model in zip(parts, models, strict=True)]
            logs = [self._logs(X[check], *each) for (_, check), each in zip(inner.folds, models, strict=True)]
            yield inner.log_loss(np.concatenate(logs)), (C, models[0])

    def _solve(
        self, X: Array, labels: Array, C: float, start: tuple[Array, Array], tolerance: float
    ) -> tuple[Array, Array]:
        """Minimises sum(weight * loss) + |coefficients|^2 / (2 C), in coordinates of about unit curvature."""
        steps, weights, width = self.steps_[labels], self.weights(labels), X.shape[1]
        stretch, unit = (0.1 * len(X) * self.variances_ + 1 / C) ** -0.5, (0.1 * len(X)) ** -0.5

        def whiten(vector: Array) -> Array:
            along = (self.axes_ @ vector.astype(np.float32)) * (stretch - stretch[-1])
            return stretch[-1] * vector + along.astype(np.float32) @ self.axes_

        def unpack(change: Array) -> tuple[Array, Array]:
            """The gaps between thresholds are multiplied, which keeps them in order."""
            gaps = np.diff(start[1]).clip(1e-6) * np.exp((unit * change[width + 1 :]).clip(-30, 30))
            first = start[1][0] + unit * change[width]
            return (start[0] + whiten(change[:width])).astype(np.float32), np.cumsum([first, *gaps])

        def objective(change: Array) -> tuple[float, Array]:
            coefficients, thresholds = unpack(change)
            edges, scores = np.r_[-np.inf, thresholds, np.inf], X @ coefficients
            upper, lower = edges[steps + 1] - scores, edges[steps] - scores
            narrow = 1 / np.expm1((upper - lower).clip(1e-12, 700))
            by_upper, by_lower = -weights * (expit(-upper) + narrow), weights * (expit(lower) + narrow)
            by_edge = np.bincount(steps + 1, by_upper, len(edges)) + np.bincount(steps, by_lower, len(edges))
            by_gap = by_edge[1:-1][::-1].cumsum()[::-1] * np.r_[1, np.diff(thresholds)]
            slope = -(by_upper + by_lower).astype(np.float32) @ X + coefficients / C
            penalty = np.square(coefficients, dtype=float).sum() / (2 * C)
            value = -weights @ log_chances(upper, lower) + penalty
            return value, np.r_[whiten(slope), unit * by_gap]

        zero = np.zeros(width + len(start[1]))
        return unpack(minimize(objective, zero, jac=True, method="L-BFGS-B", options={"ftol": tolerance}).x)

    def _logs(self, X: Array, coefficients: Array, thresholds: Array) -> Array:
        edges = np.r_[-np.inf, thresholds, np.inf] - (X @ coefficients)[:, None]
        return log_chances(edges[:, 1:], edges[:, :-1])[:, self.steps_]

    def _probabilities(self, X: Array) -> Array:
        return np.exp(self._logs(X, self.coef_, self.thresholds_))
