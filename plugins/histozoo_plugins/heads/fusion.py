"""Late fusion: backbones meet as probabilities, not as features."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

import histozoo
from histozoo_plugins.heads.base import Array
from histozoo_plugins.heads.linear import Logistic


class LateFusion(ClassifierMixin, BaseEstimator):
    """Each backbone gets its own C and an equal say, however wide it is."""

    def __init__(self, C: float | None = None, balanced: bool = True) -> None:
        self.C, self.balanced = C, balanced

    def fit(
        self,
        X: Array,
        y: Array,
        inner_folds: histozoo.InnerFolds = (),
        columns: Sequence[slice] = (slice(None),),
    ) -> Self:
        self.classes_ = np.unique(y)
        self.heads_ = [
            (own, Logistic(self.C, self.balanced).fit(X[:, own], y, inner_folds)) for own in columns
        ]
        self.details_ = {
            "C": [head.details_["C"] for _, head in self.heads_],
            "tuned": all(head.details_["tuned"] for _, head in self.heads_),
        }
        return self

    def predict_proba(self, X: Array) -> Array:
        return np.mean([head.predict_proba(X[:, own]) for own, head in self.heads_], axis=0)

    def predict(self, X: Array) -> Array:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
