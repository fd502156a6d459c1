from itertools import combinations

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import make_circles, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

import histozoo
from histozoo_plugins import heads
from histozoo_plugins.heads import ecoc, kernel

ALL = [heads.logistic, heads.linear_svm, heads.rbf_svm, heads.ecoc_svm, heads.cascade_svm, heads.knn]
ALL += [heads.late_fusion, heads.site_logistic]


def problem(n_classes, n=300, width=20):
    weights = [0.6] + [0.4 / (n_classes - 1)] * (n_classes - 1)
    X, y = make_classification(
        n, width, n_informative=8, n_classes=n_classes, weights=weights, random_state=0
    )
    return StandardScaler().fit_transform(X), y


def tuned(head, X, y):
    return head.fit(X, y, inner_folds=list(StratifiedKFold(3).split(X, y)))


@pytest.mark.parametrize("width", [20, 400])
@pytest.mark.parametrize("C", [0.01, 10])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_logistic_reaches_scikit_learns_optimum(n_classes, C, width):
    X, y = problem(n_classes, width=width)
    expected = LogisticRegression(alpha=1 / C, class_weight="balanced", tol=1e-9, max_iter=5000).fit(X, y)
    assert heads.logistic(C).fit(X, y).predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=3e-3)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_linear_svm_reaches_liblinears_optimum(n_classes):
    X, y = problem(n_classes)
    # liblinear penalises the intercept unless it is scaled up.
    expected = LinearSVC(C=0.1, dual=False, intercept_scaling=1000, tol=1e-12, max_iter=9999).fit(X, y)
    got = heads.linear_svm(0.1, balanced=False).fit(X, y)
    assert got.coef_[-len(expected.coef_) :] == pytest.approx(expected.coef_, abs=3e-3)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_rbf_svm_predicts_as_libsvms_own_kernel(n_classes):
    X, y = problem(n_classes)
    expected = SVC(C=4, gamma=0.05, class_weight="balanced").fit(X, y).predict(X + 0.3)
    assert (
        np.mean(heads.rbf_svm(4, 0.05).fit(X, y).predict(X + 0.3) == expected) > 0.97
    )  # ties in votes differ


def test_knn_votes_as_scikit_learn_does():
    X, y = problem(3)
    expected = KNeighborsClassifier(7, weights="distance", metric="cosine").fit(X, y).predict_proba(X + 0.5)
    assert heads.knn(7, balanced=False).fit(X, y).predict_proba(X + 0.5) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("make", ALL)
def test_a_rare_class_is_found(make):
    """Two unit Gaussians 2.5 apart: with equal weights the best recall of each is 0.89."""
    rng = np.random.default_rng(0)
    y = np.array([0] * 960 + [1] * 40)
    train, test = (rng.normal(size=(1000, 4)) + 1.25 * labels[:, None] for labels in (y, np.arange(1000) % 2))
    predicted = tuned(make(), train, y).predict(test)
    assert recall_score(np.arange(1000) % 2, predicted, average=None).min() > 0.7


@pytest.mark.parametrize("make", ALL)
def test_probabilities_are_near_the_best_possible(make):
    rng = np.random.default_rng(0)
    y = np.arange(3000) % 2
    X = rng.normal(size=(3000, 4)) + (y[:, None] - 0.5)
    bayes = log_loss(y[600:], 1 / (1 + np.exp(-X[600:].sum(axis=1))))
    chances = tuned(clone(make()), X[:600], y[:600]).predict_proba(X[600:])
    assert log_loss(y[600:], chances.clip(0.01, 0.99)[:, 1]) < bayes + 0.06


def test_noise_gets_stronger_regularisation_than_signal():
    X, y = problem(2, width=100)
    noise = tuned(heads.logistic(), X, np.random.default_rng(0).permutation(y))
    assert noise.details_["C"] * 10 < tuned(heads.logistic(), X, (X[:, 0] > 0).astype(int)).details_["C"]


@pytest.mark.parametrize("make", ALL)
def test_two_samples_and_constant_features_are_enough(make):
    X = np.array([[0, 5, 1], [1, 5, 0]], np.float32)
    head = make().fit(X, np.array([0, 1]))
    assert head.predict(X).tolist() == [0, 1]
    assert head.details_["tuned"] is False


@pytest.mark.parametrize("make", ALL)
def test_features_that_never_vary_give_even_chances(make):
    X, y = np.ones((12, 3), np.float32), np.arange(12) % 2
    chances = tuned(make(), X, y).predict_proba(X)
    assert np.isfinite(chances).all() and np.allclose(chances, chances[0])


def test_a_large_kernel_is_approximated_and_says_so(monkeypatch):
    monkeypatch.setattr(kernel, "MAX_EXACT_ROWS", 100)
    X, y = make_circles(400, noise=0.05, factor=0.5, random_state=0)
    head = tuned(heads.rbf_svm(), X[:300], y[:300])
    assert head.score(X[300:], y[300:]) > 0.95
    assert "Nystroem" in head.details_["approximation"]


def test_ecoc_decodes_by_loss_where_a_vote_would_differ():
    """Class 0 wins both of its duels, by a hair. Class 1 all but draws with it, and routs class 2."""
    duels = np.array([[-0.1, -0.1, -3.0]])  # 0 against 1, 0 against 2, 1 against 2: negative for the first
    votes = np.bincount(
        [pair[int(duel > 0)] for pair, duel in zip(combinations(range(3), 2), duels[0], strict=True)]
    )
    assert votes.tolist() == [2, 1]
    losses = ecoc.decode(duels, 3)[0]
    assert losses == pytest.approx([(0.9 + 0.9) / 2, (1.1 + 0) / 2, (1.1 + 4) / 2])
    assert losses.argmin() == 1


def test_ecoc_is_liblinears_pairs_decoded_by_the_code_matrix():
    X, y = problem(4)
    losses = np.zeros((len(X), 4))
    for pair in combinations(range(4), 2):
        rows = np.isin(y, pair)
        svm = LinearSVC(C=0.1, dual=False, intercept_scaling=1000, tol=1e-12).fit(X[rows], y[rows])
        losses[:, pair] += np.maximum(1 - np.outer(svm.decision_function(X), [-1, 1]), 0)
    head = heads.ecoc_svm(0.1, balanced=False).fit(X, y)
    assert head.predict_proba(X) == pytest.approx(softmax(-losses / 3, axis=1), abs=3e-3)


def rings_and_blobs(seed=0):
    """Classes 0 and 1 are rings around one centre, which no plane parts. 2 and 3 lie far off."""
    rings, labels = make_circles(240, noise=0.05, factor=0.4, random_state=seed)
    blobs = np.random.default_rng(seed).normal(0, 0.3, (120, 2)) + np.repeat([[3, 0], [0, 3]], 60, axis=0)
    return np.r_[rings, blobs], np.r_[labels, np.repeat([2, 3], 60)]


@pytest.mark.parametrize("hierarchy", ["0/1", None, "1/0;2/3", "0/1/2/3"])
def test_the_cascade_parts_look_alikes_that_a_linear_svm_cannot(hierarchy):
    (X, y), (new, truth) = rings_and_blobs(), rings_and_blobs(1)
    head = tuned(heads.cascade_svm(hierarchy), X, y)
    assert (
        np.mean(head.predict(new) == truth) > 0.95 > 0.8 > tuned(heads.linear_svm(), X, y).score(new, truth)
    )
    assert head.predict_proba(new).sum(axis=1) == pytest.approx(1)
    assert head.details_["hierarchy"] == (hierarchy or "0/1").replace("1/0", "0/1")


def test_the_cascade_equals_scikit_learns_two_svms():
    X, y = problem(4)
    first = LinearSVC(C=0.5, dual=False, intercept_scaling=1000, tol=1e-9).fit(X, np.maximum(y, 1))
    scaler = StandardScaler().fit(X[y < 2])
    second = SVC(C=0.5, kernel="poly", degree=2, gamma="auto", coef0=1).fit(
        scaler.transform(X[y < 2]), y[y < 2]
    )
    new = X + 0.3
    expected = np.where(first.predict(new) == 1, second.predict(scaler.transform(new)), first.predict(new))
    assert np.mean(heads.cascade_svm("0/1", 2, 0.5, balanced=False).fit(X, y).predict(new) == expected) > 0.98


def test_a_hierarchy_may_name_a_class_that_the_fold_lacks_but_not_one_that_the_data_lacks():
    X, y = problem(2)
    heads.cascade_svm("a/c").check_classes("abc")
    assert heads.cascade_svm("a/c").fit(X, y, class_names="ab").score(X, y) > 0.7
    with pytest.raises(ValueError, match="has 'd', and the classes are a, b, c"):
        heads.cascade_svm("a/d").check_classes("abc")
    with pytest.raises(ValueError, match="at most once"):
        heads.cascade_svm("a/b;b/c")


def test_knn_in_cells_finds_nearly_the_neighbours_of_a_full_search(monkeypatch):
    X, y = make_classification(4000, 24, n_informative=8, n_classes=3, random_state=0)
    monkeypatch.setattr("histozoo_plugins.heads.nearest.MAX_EXACT_ROWS", 1000)
    head = heads.knn(k=9, balanced=False).fit(X[:3500], y[:3500])
    exact = make_pipeline(StandardScaler(), KNeighborsClassifier(9, weights="distance", metric="cosine"))
    expected = exact.fit(X[:3500], y[:3500]).predict_proba(X[3500:])
    assert "24 of 118 cells" in head.details_["approximation"]
    assert np.isclose(head.predict_proba(X[3500:]), expected, atol=1e-3).all(axis=1).mean() > 0.5
    assert (head.predict(X[3500:]) == expected.argmax(axis=1)).mean() > 0.95


@pytest.mark.parametrize(("head", "module"), [("knn", "nearest"), ("rbf-svm", "kernel")])
def test_the_board_says_when_a_head_is_approximated(head, module, table, monkeypatch):
    monkeypatch.setattr(f"histozoo_plugins.heads.{module}.MAX_EXACT_ROWS", 10)
    board = histozoo.run("classify", table, backbone="colour", head=head)
    assert str(board).count("its head is an approximation") == 1
    assert board.to_pandas()["accuracy"].tolist() == [1]
