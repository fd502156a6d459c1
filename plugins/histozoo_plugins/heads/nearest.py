"""Nearest neighbours by cosine. One search serves every k."""

import numpy as np
from sklearn.preprocessing import normalize

from histozoo_plugins.heads.base import Array, Inner, TunedHead

_GRID = (1, 3, 5, 9, 15, 25, 41, 65, 101)
_DEFAULT_K = 9
_BLOCK_CELLS = 1 << 24
_MAX_CHECKED = 4096  # rows a fold: enough to choose k, and it keeps tuning linear in the data


class Knn(TunedHead):
    def __init__(self, k: int | None = None, balanced: bool = True) -> None:
        self.k, self.balanced = k, balanced

    def _fit(self, X: Array, labels: Array, inner: Inner | None) -> None:
        self.train_, self.labels_ = normalize(X, copy=False), labels
        self.k_ = self.k or (self._choose_k(inner) if inner else _DEFAULT_K)
        self.details_ = {"k": self.k_, "tuned": bool(inner and not self.k)}

    def _choose_k(self, inner: Inner) -> int:
        """By the Brier score, which a neighbourhood without the true class does not send to infinity."""
        errors, weights = np.zeros(len(_GRID)), np.zeros(len(self.labels_))
        weights[np.concatenate([check for _, check in inner.folds])] = inner.weights
        for fit, check in inner.folds:
            check = check[:: -(-len(check) // _MAX_CHECKED)]
            voters, votes = self._neighbours(
                self.train_[check], self.train_[fit], self.labels_[fit], _GRID[-1]
            )
            truth = np.eye(len(self.classes_))[self.labels_[check]]
            errors += [
                weights[check] @ ((self._shares(voters[:, :k], votes[:, :k]) - truth) ** 2).sum(axis=1)
                for k in _GRID
            ]
        return _GRID[errors.argmin()]

    def _neighbours(self, queries: Array, train: Array, labels: Array, k: int) -> tuple[Array, Array]:
        """The classes of the k nearest, nearest first, and their votes: class weight over distance."""
        k, step, weights = min(k, len(train)), max(_BLOCK_CELLS // len(train), 1), self.weights(labels)
        found, distances = [], []
        for start in range(0, len(queries), step):
            cosine = queries[start : start + step] @ train.T
            nearest = np.argpartition(cosine, -k, axis=1)[:, -k:]
            distance = 1 - np.take_along_axis(cosine, nearest, axis=1)
            order = distance.argsort(axis=1, kind="stable")
            found.append(np.take_along_axis(nearest, order, axis=1))
            distances.append(np.take_along_axis(distance, order, axis=1))
        rows = np.concatenate(found)
        return labels[rows], weights[rows] / np.concatenate(distances).clip(1e-6)

    def _shares(self, voters: Array, votes: Array) -> Array:
        size = len(self.classes_)
        cells = voters + size * np.arange(len(voters))[:, None]
        totals = np.bincount(cells.ravel(), votes.ravel(), size * len(voters)).reshape(-1, size)
        return totals / totals.sum(axis=1, keepdims=True)

    def _probabilities(self, X: Array) -> Array:
        return self._shares(*self._neighbours(normalize(X, copy=False), self.train_, self.labels_, self.k_))
