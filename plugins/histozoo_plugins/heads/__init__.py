"""The built-in heads. An option left at None is chosen on the inner folds."""

from functools import partial
from typing import Any

import histozoo


def _check_positive(**options: float | None) -> None:
    for name, value in options.items():
        if value is not None and not 0 < value < float("inf"):
            raise ValueError(f"{name} must be above 0.")


def logistic(C: float | None = None, balanced: bool = True) -> Any:
    _check_positive(C=C)
    from histozoo_plugins.heads.linear import Logistic

    return Logistic(C, balanced)


def late_fusion(C: float | None = None, balanced: bool = True) -> Any:
    _check_positive(C=C)
    from histozoo_plugins.heads.fusion import LateFusion

    return LateFusion(C, balanced)


def site_logistic(strength: float = 100.0, C: float | None = None, balanced: bool = True) -> Any:
    _check_positive(strength=strength, C=C)
    from histozoo_plugins.heads.sites import SiteLogistic

    return SiteLogistic(strength, C, balanced)


def linear_svm(C: float | None = None, balanced: bool = True) -> Any:
    _check_positive(C=C)
    from histozoo_plugins.heads.linear import LinearSVM

    return LinearSVM(C, balanced)


def rbf_svm(C: float | None = None, gamma: float | None = None, balanced: bool = True) -> Any:
    _check_positive(C=C, gamma=gamma)
    from histozoo_plugins.heads.kernel import RbfSVM

    return RbfSVM(C, gamma, balanced)


def ecoc_svm(C: float | None = None, balanced: bool = True) -> Any:
    _check_positive(C=C)
    from histozoo_plugins.heads.ecoc import EcocSVM

    return EcocSVM(C, balanced)


def cascade_svm(
    hierarchy: str | None = None, degree: int = 3, C: float | None = None, balanced: bool = True
) -> Any:
    """`hierarchy` is written a/b;c/d. None merges the two classes that are confused most."""
    _check_positive(C=C)
    if not 1 <= degree <= 10:
        raise ValueError("degree must lie between 1 and 10.")
    groups = (
        [[name.strip() for name in group.split("/")] for group in hierarchy.split(";")] if hierarchy else []
    )
    names = [each.strip().casefold() for group in groups for name in group for each in name.split("|")]
    if len(set(names) - {""}) < len(names):
        raise ValueError("hierarchy is written a/b;c/d, and names each class at most once.")
    from histozoo_plugins.heads.cascade import CascadeSVM

    return CascadeSVM(groups, degree, C, balanced)


def ordinal(C: float | None = None, balanced: bool = True) -> Any:
    _check_positive(C=C)
    from histozoo_plugins.heads.odds import Ordinal

    return Ordinal(C, balanced)


def knn(k: int | None = None, balanced: bool = True) -> Any:
    _check_positive(k=k)
    from histozoo_plugins.heads.nearest import Knn

    return Knn(k, balanced)


@histozoo.hookimpl
def histozoo_heads() -> list[histozoo.Head]:
    threaded = partial(histozoo.Head, concurrent=True)  # the kernel heads use all cores for one fold
    return [
        threaded("logistic", logistic, summary="Multinomial logistic regression"),
        threaded("late-fusion", late_fusion, summary="A logistic head a backbone of a+b, averaged"),
        threaded("site-logistic", site_logistic, summary="Logistic, discounting how sites differ"),
        threaded("linear-svm", linear_svm, summary="Linear SVMs, one class against the rest"),
        histozoo.Head("rbf-svm", rbf_svm, summary="Gaussian-kernel SVMs, one class against one"),
        threaded("ecoc-svm", ecoc_svm, summary="Linear SVMs, one against one, decoded by hinge loss"),
        histozoo.Head(
            "cascade-svm", cascade_svm, summary="A linear SVM, then a polynomial one for look-alikes"
        ),
        threaded("ordinal", ordinal, summary="Proportional odds, for scores such as 0, 1+, 2+, 3+"),
        threaded("knn", knn, summary="Weighted votes of the nearest patches by cosine"),
    ]
