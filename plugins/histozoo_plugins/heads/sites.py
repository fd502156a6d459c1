"""Logistic regression that pays for scoring one site's patches unlike another's of the same class."""

from typing import Self

import numpy as np
from scipy.sparse import csr_array

import histozoo
from histozoo_plugins.heads.base import Array, Inner
from histozoo_plugins.heads.linear import FINAL_TOLERANCE, Logistic
from histozoo_plugins.heads.solver import Solver, leading_axes

# The mean of a smaller site is mostly noise. The share keeps one patch's views from counting as a group.
_LEAST_ROWS, _LEAST_SHARE = 5, 0.01


def _is_large(counts: Array) -> Array:
    return counts >= max(_LEAST_ROWS, _LEAST_SHARE * counts.sum())


def _means(X: Array, codes: Array) -> Array:
    shares = (1 / np.bincount(codes)[codes]).astype(np.float32)
    return csr_array((shares, (codes, np.arange(len(codes))))) @ X


class SiteLogistic(Logistic):
    """Adds strength / 2 times the mean square, over patches, of their site's offset in the logits.

    C is tuned without that term: inner folds share their sites, so they would reward reading the site.
    """

    def __init__(self, strength: float = 100.0, C: float | None = None, balanced: bool = True) -> None:
        self.strength, self.C, self.balanced = strength, C, balanced

    def fit(
        self,
        X: Array,
        y: Array,
        inner_folds: histozoo.InnerFolds = (),
        groups: Array | None = None,
        sites: Array | None = None,
    ) -> Self:
        self.by_, self.codes_ = "nothing", np.zeros(len(y), int)
        for name, values in (("site", sites), ("group", groups)):
            if values is not None:
                codes = np.unique(np.asarray(values).astype(str), return_inverse=True)[1]
                if _is_large(np.bincount(codes)).sum() > 1:
                    self.by_, self.codes_ = name, codes
                    break
        return super().fit(X, y, inner_folds)

    def _fit(self, X: Array, labels: Array, inner: Inner | None) -> None:
        super()._fit(X, labels, inner)
        self.details_["discounted"], codes = self.by_, self.codes_
        del self.codes_  # one a training patch, which a saved model need not hold
        if self.by_ == "nothing":
            return
        loss, factor = self._objective(len(self.classes_))
        C, counts = factor * self.details_["C"], np.bincount(codes)
        offsets = _means(X - _means(X, labels)[labels], codes) * np.sqrt(counts, dtype="f4")[:, None]
        offsets = offsets[_is_large(counts)]
        axes, variances = leading_axes(offsets)
        # A heavier penalty along an axis is the same as features that are shorter along it.
        lost = (1 - (1 + self.strength * C * len(offsets) * variances) ** -0.5).astype(np.float32)

        def shrink(rows: Array) -> Array:
            return rows - (rows @ axes.T * lost) @ axes

        solver = Solver(shrink(X), loss)
        start = solver.zeros(1, len(self.classes_))
        model, _ = solver.solve(start, self._one_hot(labels), self.weights(labels)[None], C, FINAL_TOLERANCE)
        self.coef_, self.intercept_ = shrink(model[0, :, :-1]), model[0, :, -1]
