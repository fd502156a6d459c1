"""What the built-in heads share: scaling, class weights, tuning and calibration.

A saved model holds a head's attributes under their names, and its class under its module's. So they are plain
arrays, which no library's version can outdate, and renaming one needs a `__setstate__` that reads the old.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler

import histozoo

Array = NDArray[Any]
# A feature that hardly varies in training would swamp the rest when it does vary.
_MAX_DEVIATIONS = 10
_SCALED_AT_ONCE = 8192


@dataclass(frozen=True)
class Inner:
    """The inner folds, with the rows that can fairly judge a fit."""

    folds: Sequence[tuple[Array, Array]]
    labels: Array
    weights: Array
    """Of the checking rows of all folds, end to end."""

    def held_out(self, scores: Array) -> Array:
        """From (folds, columns, all rows) to each fold's checking rows, end to end."""
        return np.concatenate([scores[at].T[check] for at, (_, check) in enumerate(self.folds)])

    def log_loss(self, scores: Array, scale: float = 1.0) -> float:
        chances = log_softmax(scale * scores, axis=1)[np.arange(len(scores)), self.labels]
        return float(-self.weights @ chances)

    def calibrate(self, scores: Array) -> tuple[float, float]:
        """The factor that best turns margins into logits, and the log loss with it.

        As in Platt scaling, the targets stop short of certainty, which keeps the factor finite.
        """
        doubt, spread = 1 / (len(scores) + 2), float(scores.std()) or 1.0

        def loss(log_scale: float) -> float:
            logs = log_softmax(np.exp(log_scale) / spread * scores, axis=1)
            return -self.weights @ (
                (1 - doubt) * logs[np.arange(len(logs)), self.labels] + doubt * logs.mean(axis=1)
            )

        best = minimize_scalar(loss, bounds=(-4, 4), method="bounded", options={"xatol": 0.01})
        return float(np.exp(best.x)) / spread, float(best.fun)


class Scaled(BaseEstimator):
    """Fitted on standardised features, with the inner folds at hand."""

    balanced: bool
    details_: dict[str, Any]

    def fit(self, X: Array, y: Array, inner_folds: histozoo.InnerFolds = ()) -> Self:
        self.classes_, labels = np.unique(y, return_inverse=True)
        scaler = StandardScaler()
        for start in range(0, len(X), _SCALED_AT_ONCE):  # it makes copies in float64
            scaler.partial_fit(X[start : start + _SCALED_AT_ONCE])
        self.mean_, self.spread_ = scaler.mean_.astype(np.float32), scaler.scale_.astype(np.float32)
        # A class that a fold's fit never saw says nothing about the regularisation.
        folds = [(fit, check[np.isin(labels[check], labels[fit])]) for fit, check in inner_folds]
        folds = [(fit, check) for fit, check in folds if len(check)]
        inner = None
        if folds:
            checked = labels[np.concatenate([check for _, check in folds])]
            weights = self.weights(checked)
            inner = Inner(folds, checked, weights / weights.sum())
        self._fit(self.scale(X), labels, inner)
        return self

    def scale(self, X: Array) -> Array:
        scaled = np.subtract(X, self.mean_, dtype=np.float32)
        scaled /= self.spread_
        return scaled.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS, out=scaled)

    def weights(self, labels: Array) -> Array:
        """With a mean of 1. If `balanced`, every class weighs the same in all."""
        weights = 1 / np.bincount(labels)[labels] if self.balanced else np.ones(len(labels))
        return weights / weights.mean()

    def fold_weights(self, labels: Array, fits: Sequence[Array]) -> Array:
        """(fits, all rows). A row that a fit leaves out has no weight in it."""
        weights = np.zeros((len(fits), len(labels)), np.float32)
        for at, rows in enumerate(fits):
            weights[at, rows] = self.weights(labels[rows])
        return weights

    def _fit(self, X: Array, labels: Array, inner: Inner | None) -> None:
        raise NotImplementedError


class TunedHead(ClassifierMixin, Scaled):
    takes_likeliest = True

    def predict_proba(self, X: Array) -> Array:
        return self._probabilities(self.scale(X))

    def predict(self, X: Array) -> Array:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _probabilities(self, X: Array) -> Array:
        raise NotImplementedError


def lowest[T](trials: Iterable[tuple[float, T]]) -> T:
    """The trial of least loss. Trials run from strong regularisation to weak, so the dear ones come
    last: they are left untried once the loss has clearly turned upwards, or has all but vanished."""
    best: tuple[float, T] | None = None
    worse = 0
    for loss, trial in trials:
        worse = worse + 1 if best and loss > 1.01 * best[0] else 0
        if not best or loss < 0.999 * best[0]:
            best = loss, trial
        if worse == 2 or loss > 1.1 * best[0] or loss < 1e-3:
            break
    assert best
    return best[1]
