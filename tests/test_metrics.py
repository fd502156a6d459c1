import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from helpers import SHARED, needs_real_data
from histozoo.scoring.metrics import auc, changes, score


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(2, 5), st.integers(0, 40), st.integers(0, 999))
def test_scores_equal_scikit_learns(n_classes, n_more, seed):
    rng, classes = np.random.default_rng(seed), list("abcde"[:n_classes])
    labels = np.array(classes + list(rng.choice(classes, n_more)), dtype=object)
    predicted = rng.choice(classes, len(labels)).astype(object)
    weights = rng.integers(1, 4, (len(labels), n_classes))  # coarse, so that scores tie
    chances = weights / weights.sum(axis=1, keepdims=True)
    got = score(labels, predicted, chances, classes)
    assert got["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert got["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    assert got["macro_f1"] == pytest.approx(metrics.f1_score(labels, predicted, average="macro"))
    scores = chances[:, 1] if n_classes == 2 else chances
    assert got["auc"] == pytest.approx(metrics.roc_auc_score(labels, scores, multi_class="ovr"))
    assert got["confusion"] == metrics.confusion_matrix(labels, predicted).tolist()


def test_an_absent_class_is_left_out_of_the_means():
    labels = np.array(["a", "c"], dtype=object)
    got = score(labels, labels, np.array([[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]]), ["a", "b", "c"])
    assert (got["balanced_accuracy"], got["macro_f1"], got["auc"]) == (1, 1, 1)
    assert got["per_class"]["b"] == {"n": 0, "recall": None, "precision": None, "f1": None, "auc": None}


def test_the_auc_of_one_class_is_undefined():
    labels = np.array(["a", "a"], dtype=object)
    assert score(labels, labels, np.array([[0.9, 0.1]] * 2), ["a", "b"])["auc"] is None


@needs_real_data
@pytest.mark.parametrize(("marker", "published"), [("s100b", 0.731369), ("ndka", 0.611958)])
def test_auc_equals_procs(marker, published):
    table = pd.read_csv(SHARED / "statistics" / "aSAH.csv")
    assert auc((table["outcome"] == "Poor").to_numpy(), table[marker].to_numpy()) == pytest.approx(
        published, abs=1e-6
    )


@given(st.integers(0, 999))
def test_the_calibration_error_equals_torchmetrics(seed):
    import torch
    from torchmetrics.functional.classification import multiclass_calibration_error

    rng, classes = np.random.default_rng(seed), np.array(list("abc"), object)
    chances, labels = rng.dirichlet([0.5] * 3, 200), rng.integers(3, size=200)
    expected = multiclass_calibration_error(torch.tensor(chances), torch.tensor(labels), 3, n_bins=15).item()
    got = score(classes[labels], classes[chances.argmax(axis=1)], chances, list(classes))
    assert got["calibration_error"] == pytest.approx(expected, abs=1e-5)


def test_changes_on_a_worked_case():
    labels, before, after = (np.array(list(own)) for own in ("aaaaab", "bbaabb", "aabacb"))
    assert changes(labels, before, after) == {"changed": 4, "mended": 2, "broken": 1}
