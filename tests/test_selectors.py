import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.datasets import make_classification
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

import histozoo
from helpers import only_row
from histozoo_plugins import selectors


def by_linear_programme(X, signs, penalty):
    """Over the coefficients' positive and negative parts, the intercept, and each row's slack."""
    n, width = X.shape
    costs = np.r_[np.full(2 * width, penalty), 0, np.full(n, 1 / n)]
    short = -np.c_[signs[:, None] * X, -signs[:, None] * X, signs, np.eye(n)]
    bounds = [(0, None)] * (2 * width) + [(None, None)] + [(0, None)] * n
    best = linprog(costs, short, -np.ones(n), bounds=bounds)
    return best.x[:width] - best.x[width : 2 * width], best.fun


def folds(X, y):
    return list(StratifiedKFold(3).split(X, y))


@pytest.mark.parametrize("penalty", [0.1, 0.02])
@pytest.mark.parametrize(("n", "width", "n_classes"), [(120, 25, 2), (120, 25, 3), (45, 80, 3)])
def test_the_l1_selector_matches_a_linear_programme(n, width, n_classes, penalty):
    X, y = make_classification(n, width, n_informative=5, n_redundant=0, n_classes=n_classes, random_state=1)
    X = StandardScaler().fit_transform(X)
    selector, union = selectors.l1_select(penalty).fit(X, y), set()
    for target, got, intercept in zip(
        range(n_classes)[n_classes == 2 :], selector.coef_, selector.intercept_, strict=True
    ):
        signs = np.where(y == target, 1, -1)
        expected, least = by_linear_programme(X, signs, penalty)
        reached = np.maximum(1 - signs * (X @ got + intercept), 0).mean() + penalty * abs(got).sum()
        assert reached == pytest.approx(least, rel=2e-4)
        union |= set(np.flatnonzero(abs(expected) > 1e-9))
    assert np.array_equal(selector.transform(X), X[:, sorted(union)])


def test_the_tuned_selector_keeps_the_telling_features_and_few_others():
    rng = np.random.default_rng(0)
    y, X = np.arange(300) % 3, rng.normal(size=(300, 200))
    X[np.arange(300), 10 * y] += 3
    kept = selectors.l1_select().fit(1000 * X + 7, y, folds(X, y)).kept_
    assert {0, 10, 20} <= set(kept) and len(kept) < 40


def test_a_penalty_that_keeps_nothing_is_refused():
    X = np.random.default_rng(0).normal(size=(200, 5))
    with pytest.raises(histozoo.InputError, match="keeps no feature"):
        selectors.l1_select(0.9).fit(X, np.arange(200) % 2)


def test_backbones_that_complete_each_other_are_fused_and_noise_is_left():
    rng = np.random.default_rng(0)
    y = np.arange(240) % 4
    X = np.c_[rng.normal(size=(240, 50)), rng.normal(3 * (y // 2)), rng.normal(3 * (y % 2))]
    columns = [slice(0, 50), slice(50, 51), slice(51, 52)]
    picker = selectors.pick_backbones().fit(X, y, folds(X, y), columns, ["noise", "high", "low"])
    assert sorted(picker.details_["picked"]) == ["high", "low"]
    assert np.array_equal(picker.transform(X), X[:, 50:])


@pytest.mark.parametrize("head", ["l1-select+ecoc-svm", "pick-backbones+l1-select+knn"])
def test_selectors_go_in_front_of_any_head(table, head):
    result, _ = only_row(histozoo.run("classify", table, backbone="lbp+colour", head=head))
    assert result["scores"]["patch"]["test"]["accuracy"] == 1
    assert all(0 < fit["head"]["kept"] < fit["head"]["of"] for fit in result["fits"])
