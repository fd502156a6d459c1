"""A linear SVM among groups of classes, then a polynomial SVM within each group."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

import histozoo
from histozoo_plugins.heads.base import Array
from histozoo_plugins.heads.kernel import PolynomialSVM
from histozoo_plugins.heads.linear import LinearSVM


def _places(group: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Of the classes that the group names. `a|b` is one that goes by either name."""
    wanted = {each.strip().casefold() for name in group for each in (name, *name.split("|"))}
    return [at for at, name in enumerate(classes) if name.casefold() in wanted]


class CascadeSVM(ClassifierMixin, BaseEstimator):
    def __init__(
        self,
        hierarchy: Sequence[Sequence[str]] | None = None,
        degree: int = 3,
        C: float | None = None,
        balanced: bool = True,
    ) -> None:
        self.hierarchy, self.degree, self.C, self.balanced = hierarchy, degree, C, balanced

    def check_classes(self, classes: Sequence[str]) -> None:
        named = (name for group in self.hierarchy or () for name in group)
        for name in (name for name in named if not _places([name], classes)):
            raise histozoo.InputError(
                f"cascade-svm's hierarchy has {name!r}, and the classes are {', '.join(classes)}. "
                "Set it with --option cascade-svm:hierarchy=A/B."
            )

    def fit(
        self, X: Array, y: Array, inner_folds: histozoo.InnerFolds = (), class_names: Sequence[str] = ()
    ) -> Self:
        self.classes_, labels = np.unique(y, return_inverse=True)
        names = list(class_names or map(str, self.classes_))
        named = [_places(group, names) for group in self.hierarchy or ()]  # a fold may lack some of them
        merged = [own for own in named if own[1:]] if named else self._confused(X, labels, inner_folds)
        alone = sorted(set(range(len(names))).difference(*merged))
        self.groups_ = [np.array(group) for group in (*merged, *([at] for at in alone))]
        group_of = np.empty(len(names), int)
        for at, group in enumerate(self.groups_):
            group_of[group] = at

        self.first_ = (
            LinearSVM(self.C, self.balanced).fit(X, group_of[labels], inner_folds) if group_of.any() else None
        )
        self.seconds_ = []
        for at in range(len(merged)):
            is_own = group_of[labels] == at
            folds = [
                tuple((is_own.cumsum() - 1)[part[is_own[part]]] for part in pair) for pair in inner_folds
            ]
            usable = [(fit, check) for fit, check in folds if len(set(labels[is_own][fit])) > 1]
            self.seconds_.append(
                PolynomialSVM(self.C, self.degree, self.balanced).fit(X[is_own], labels[is_own], usable)
            )
        self.details_: dict[str, Any] = {
            "hierarchy": ";".join("/".join(names[at] for at in group) for group in merged),
            **({"linear_C": self.first_.details_["C"]} if self.first_ else {}),
            "polynomial_C": [each.details_["C"] for each in self.seconds_],
            "tuned": bool(inner_folds and not self.C),
        }
        for own in (each.details_ for each in self.seconds_ if "approximation" in each.details_):
            self.details_["approximation"] = own["approximation"]
        return self

    def _confused(self, X: Array, labels: Array, folds: histozoo.InnerFolds) -> list[list[int]]:
        """The two classes that a linear SVM confuses most on the inner folds, or else in training."""
        size, rows = len(self.classes_), np.arange(len(labels))
        mixed = np.zeros((size, size))
        for fit, check in folds or [(rows, rows)]:
            model = LinearSVM(self.C, self.balanced).fit(X[fit], labels[fit])
            np.add.at(mixed, (labels[check], model.predict(X[check])), 1)
        mixed /= np.bincount(labels)[:, None]
        pairs = np.transpose(np.triu_indices(size, 1))
        return [pairs[(mixed + mixed.T)[tuple(pairs.T)].argmax()].tolist()]

    def _stages(self, X: Array) -> tuple[Array, list[Array]]:
        """The chance of each group, and of each class within each."""
        first = self.first_.predict_proba(X) if self.first_ else np.ones((len(X), 1))
        alone = [np.ones((len(X), 1))] * (len(self.groups_) - len(self.seconds_))
        return first, [each.predict_proba(X) for each in self.seconds_] + alone

    def predict_proba(self, X: Array) -> Array:
        (first, within), chances = self._stages(X), np.empty((len(X), len(self.classes_)))
        for at, group in enumerate(self.groups_):
            chances[:, group] = first[:, [at]] * within[at]
        return chances

    def predict(self, X: Array) -> Array:
        """The first stage's word is final, even where its group's chance is split among several classes."""
        first, within = self._stages(X)
        best = np.array([group[own.argmax(axis=1)] for group, own in zip(self.groups_, within, strict=True)])
        return self.classes_[best[first.argmax(axis=1), np.arange(len(X))]]
