"""Which backbones to fuse, decided on the inner folds."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

import histozoo
from histozoo_plugins.heads.base import Array
from histozoo_plugins.heads.linear import Logistic


class PickBackbones(BaseEstimator):
    """Adds one backbone at a time, for as long as that lowers a tuned logistic head's held-out loss."""

    def __init__(self, most: int = 3) -> None:
        self.most = most

    def fit(
        self,
        X: Array,
        y: Array,
        inner_folds: histozoo.InnerFolds,
        columns: list[slice],
        backbones: Sequence[str],
    ) -> Self:
        def features(chosen: list[int]) -> Array:
            return np.r_[tuple(columns[at] for at in sorted(chosen))]

        chosen, best = list[int](), np.inf
        while inner_folds and columns[1:] and len(chosen) < min(self.most, len(columns)):
            others = (at for at in range(len(columns)) if at not in chosen)
            loss, at = min(
                (Logistic().fit(X[:, features([*chosen, at])], y, inner_folds).loss_, at) for at in others
            )
            if not loss < best:
                break
            chosen, best = [*chosen, at], loss
        chosen = chosen or list(range(len(columns)))  # with nothing to judge by, all stay
        self.kept_, self.details_ = features(chosen), {"picked": [backbones[at] for at in chosen]}
        return self

    def transform(self, X: Array) -> Array:
        return X[:, self.kept_]
