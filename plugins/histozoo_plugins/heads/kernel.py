"""SVMs with a Gaussian or polynomial kernel, which is computed once for all inner folds and every C."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.special import softmax
from sklearn import config_context
from sklearn.kernel_approximation import Nystroem
from sklearn.svm import SVC

from histozoo_plugins.heads.base import Array, Inner, TunedHead, lowest
from histozoo_plugins.heads.linear import LinearSVM

_GRID = (0.25, 1.0, 4.0, 16.0, 64.0)
_DEFAULT_C = 4.0
# The kernel of n rows takes 8 n^2 bytes. Past this many, landmarks stand in for the rest.
MAX_EXACT_ROWS = 15_000
_LANDMARKS = 2048
_BLOCK_ROWS = 2048


def _duels(svm: SVC) -> tuple[Array, Array]:
    """(support vectors, pairs of classes) weights, and offsets. A duel is positive for its first class."""
    owners = np.repeat(np.arange(len(svm.classes_)), svm.n_support_)
    weights = [
        (owners == first) * svm.dual_coef_[second - 1] + (owners == second) * svm.dual_coef_[first]
        for first, second in combinations(range(len(svm.classes_)), 2)
    ]
    sign = -1 if len(svm.classes_) == 2 else 1  # scikit-learn flips it for two classes
    return sign * np.transpose(weights), sign * svm.intercept_


class _KernelSVM(TunedHead):
    C: float | None

    def _settings(self, width: int) -> dict[str, Any]:
        """The kernel, in scikit-learn's words."""
        raise NotImplementedError

    def _kernel(self, X: Array) -> Array:
        """Against `train_`. In float32 until the end: scikit-learn's would run at half the speed."""
        raise NotImplementedError

    def _fit(self, X: Array, labels: Array, inner: Inner | None) -> None:
        settings = self._settings(X.shape[1])
        self.gamma_ = settings["gamma"]
        self.linear_: LinearSVM | None = None
        if len(X) > MAX_EXACT_ROWS:
            landmarks = Nystroem(**settings, n_components=min(_LANDMARKS, len(X)), random_state=0).fit(X)
            self.train_, self.mixing_ = landmarks.components_, landmarks.normalization_.T.astype(np.float32)
            self.linear_ = LinearSVM(self.C, self.balanced)
            self.linear_.classes_ = self.classes_
            self.linear_._fit(landmarks.transform(X), labels, inner)
            self.details_ = {**self.linear_.details_, "approximation": f"Nystroem, {_LANDMARKS} landmarks"}
            return
        self.train_ = X
        kernel = self._kernel(X)
        C, self.scale_ = self.C or _DEFAULT_C, 1.0
        if inner:
            C, self.scale_ = lowest(self._trials(kernel, labels, inner))
        svm = self._svm(kernel, labels, C)
        self.train_, (self.mixing_, self.offsets_) = X[svm.support_], _duels(svm)
        self.details_ = {"C": C, "gamma": self.gamma_, "tuned": bool(inner and not self.C)}

    def _trials(
        self, kernel: Array, labels: Array, inner: Inner
    ) -> Iterator[tuple[float, tuple[float, float]]]:
        parts = [
            (kernel[np.ix_(fit, fit)], labels[fit], kernel[np.ix_(check, fit)]) for fit, check in inner.folds
        ]

        def held_out(own: Array, labels: Array, across: Array, C: float) -> Array:
            mixing, offsets = _duels(svm := self._svm(own, labels, C))
            return self._margins(across[:, svm.support_] @ mixing + offsets, svm.classes_)

        with Parallel(n_jobs=-1, prefer="threads") as parallel:  # libsvm releases the GIL
            for C in [self.C] if self.C else _GRID:
                scale, loss = inner.calibrate(
                    np.concatenate(parallel(delayed(held_out)(*part, C) for part in parts))
                )
                yield loss, (C, scale)

    def _svm(self, kernel: Array, labels: Array, C: float) -> SVC:
        with config_context(assume_finite=True):
            svm = SVC(C=C, kernel="precomputed")
            return svm.fit(kernel, labels, sample_weight=self.weights(labels))

    def _margins(self, duels: Array, classes: Array) -> Array:
        """A class's margin is that of its worst duel, so one that wins them all comes first."""
        margins = np.full((len(duels), len(self.classes_)), np.inf)
        for duel, (first, second) in zip(duels.T, combinations(classes, 2), strict=True):
            margins[:, first] = np.minimum(margins[:, first], duel)
            margins[:, second] = np.minimum(margins[:, second], -duel)
        return np.where(np.isinf(margins), margins.min(), margins)  # a class that this fit never saw

    def _probabilities(self, X: Array) -> Array:
        blocks = (X[start : start + _BLOCK_ROWS] for start in range(0, len(X), _BLOCK_ROWS))
        kernels = (self._kernel(block).astype(self.mixing_.dtype, copy=False) for block in blocks)
        mixed = np.concatenate([kernel @ self.mixing_ for kernel in kernels])
        if self.linear_:
            return self.linear_._probabilities(mixed)
        margins = self._margins(mixed + self.offsets_, np.arange(len(self.classes_)))
        return softmax(self.scale_ * margins, axis=1)


class RbfSVM(_KernelSVM):
    def __init__(self, C: float | None = None, gamma: float | None = None, balanced: bool = True) -> None:
        self.C, self.gamma, self.balanced = C, gamma, balanced

    def _settings(self, width: int) -> dict[str, Any]:
        return {"kernel": "rbf", "gamma": self.gamma or 1 / width}

    def _kernel(self, X: Array) -> Array:
        exponent = X @ self.train_.T
        exponent *= 2
        exponent -= np.einsum("nd,nd->n", X, X)[:, None]
        exponent -= np.einsum("nd,nd->n", self.train_, self.train_)
        exponent *= self.gamma_
        return np.exp(exponent, out=exponent).astype(float)


class PolynomialSVM(_KernelSVM):
    def __init__(self, C: float | None = None, degree: int = 3, balanced: bool = True) -> None:
        self.C, self.degree, self.balanced = C, degree, balanced

    def _settings(self, width: int) -> dict[str, Any]:
        return {"kernel": "poly", "gamma": 1 / width, "degree": self.degree, "coef0": 1}

    def _kernel(self, X: Array) -> Array:
        base = X @ self.train_.T
        base *= self.gamma_
        base += 1
        power = base.astype(float)
        for _ in range(self.degree - 1):  # many times as fast as `**`
            power *= base
        return power
