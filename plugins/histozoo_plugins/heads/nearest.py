"""Nearest neighbours by cosine. One search serves every k."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

from histozoo_plugins.heads.base import Array, Inner, TunedHead

_GRID = (1, 3, 5, 9, 15, 25, 41, 65, 101)
_DEFAULT_K = 9
_BLOCK_CELLS = 1 << 24
_MAX_CHECKED = 4096  # rows a fold: enough to choose k, and it keeps tuning linear in the data
MAX_EXACT_ROWS = 50_000
_SEARCHED_CELLS = 24


class Knn(TunedHead):
    centres_: Array | None = None
    """Of the cells into which many rows are parted. A query then searches only the nearest cells."""

    def __init__(self, k: int | None = None, balanced: bool = True) -> None:
        self.k, self.balanced = k, balanced

    def _fit(self, X: Array, labels: Array, inner: Inner | None) -> None:
        self.train_, self.labels_ = normalize(X, copy=False), labels
        self.k_ = self.k or (self._choose_k(inner) if inner else _DEFAULT_K)
        self.details_ = {"k": self.k_, "tuned": bool(inner and not self.k)}
        if len(X) > MAX_EXACT_ROWS:
            self._part(n_cells := 2 * round(len(X) ** 0.5))
            self.details_["approximation"] = f"it searches the nearest {_SEARCHED_CELLS} of {n_cells:,} cells"

    def _part(self, n_cells: int) -> None:
        sample = self.train_[:: max(1, len(self.train_) // (32 * n_cells))]
        means = KMeans(n_cells, init="random", n_init=1, max_iter=5, random_state=0).fit(sample)
        centres = normalize(means.cluster_centers_)
        used, self.cells_ = np.unique(_most_alike(self.train_, centres, 1)[0][:, 0], return_inverse=True)
        self.centres_ = centres[used]

    def _search_cells(self, queries: Array, centres: Array) -> tuple[Array, Array]:
        """As `_most_alike`. Where the cells hold fewer than k rows, the rest are infinitely far."""
        rows, cosines = np.zeros((len(queries), self.k_), int), np.full((len(queries), self.k_), -np.inf)
        searched, _ = _most_alike(queries, centres, _SEARCHED_CELLS)
        for cell in np.unique(searched):
            asking = np.flatnonzero((searched == cell).any(axis=1))
            members = np.flatnonzero(self.cells_ == cell)
            found, alike = _most_alike(queries[asking], self.train_[members], self.k_)
            found, alike = np.hstack([rows[asking], members[found]]), np.hstack([cosines[asking], alike])
            best, cosines[asking] = _largest(alike, self.k_)
            rows[asking] = np.take_along_axis(found, best, axis=1)
        return rows, cosines

    def _choose_k(self, inner: Inner) -> int:
        """By the Brier score, which a neighbourhood without the true class does not send to infinity."""
        errors, weights = np.zeros(len(_GRID)), np.zeros(len(self.labels_))
        weights[np.concatenate([check for _, check in inner.folds])] = inner.weights
        for fit, check in inner.folds:
            check = check[:: -(-len(check) // _MAX_CHECKED)]
            found = _most_alike(self.train_[check], self.train_[fit], _GRID[-1])
            voters, votes = self._votes(*found, self.labels_[fit])
            truth = np.eye(len(self.classes_))[self.labels_[check]]
            errors += [
                weights[check] @ ((self._shares(voters[:, :k], votes[:, :k]) - truth) ** 2).sum(axis=1)
                for k in _GRID
            ]
        return _GRID[errors.argmin()]

    def _votes(self, rows: Array, cosines: Array, labels: Array) -> tuple[Array, Array]:
        """The neighbours' classes, and their votes: class weight over distance."""
        return labels[rows], self.weights(labels)[rows] / (1 - cosines).clip(1e-6)

    def _shares(self, voters: Array, votes: Array) -> Array:
        size = len(self.classes_)
        cells = voters + size * np.arange(len(voters))[:, None]
        totals = np.bincount(cells.ravel(), votes.ravel(), size * len(voters)).reshape(-1, size)
        return totals / totals.sum(axis=1, keepdims=True)

    def _probabilities(self, X: Array) -> Array:
        queries = normalize(X, copy=False)
        if self.centres_ is None:
            return self._shares(*self._votes(*_most_alike(queries, self.train_, self.k_), self.labels_))
        return self._shares(*self._votes(*self._search_cells(queries, self.centres_), self.labels_))


def _most_alike(queries: Array, train: Array, k: int) -> tuple[Array, Array]:
    """For each query, the k nearest rows, nearest first, and their cosines."""
    step = max(_BLOCK_CELLS // len(train), 1)
    blocks = (_largest(queries[start : start + step] @ train.T, k) for start in range(0, len(queries), step))
    rows, cosines = map(np.concatenate, zip(*blocks, strict=True))
    return rows, cosines


def _largest(values: Array, k: int) -> tuple[Array, Array]:
    k = min(k, values.shape[1])
    places = np.argpartition(values, -k, axis=1)[:, -k:]
    found = np.take_along_axis(values, places, axis=1)
    order = (-found).argsort(axis=1, kind="stable")
    return np.take_along_axis(places, order, axis=1), np.take_along_axis(found, order, axis=1)
