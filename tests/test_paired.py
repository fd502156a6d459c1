"""Standard errors and tests of AUCs, against published figures and against each other."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from helpers import SHARED, needs_real_data
from histozoo.scoring.metrics import auc, roc
from histozoo.scoring.paired import compare, standard_error


def asah():
    table = pd.read_csv(SHARED / "statistics" / "aSAH.csv")
    return (table["outcome"] == "Poor").to_numpy(), {
        name: table[name].to_numpy() for name in ("wfns", "s100b", "ndka")
    }


@needs_real_data
def test_hanley_and_mcneils_ratings():
    counts = pd.read_csv(SHARED / "statistics" / "hanley_mcneil_1982_ratings.csv")
    ratings = np.concatenate([np.repeat(counts["rating"], counts[kind]) for kind in ("normal", "abnormal")])
    positive = np.arange(len(ratings)) >= counts["normal"].sum()
    errors = [standard_error(positive, ratings, form) for form in ("exponential", "delong")]
    assert [auc(positive, ratings), *errors] == pytest.approx([0.893171, 0.032487, 0.030724], abs=5e-7)


@needs_real_data
def test_procs_figures_for_asah():
    positive, scores = asah()
    assert [auc(positive, each) for each in scores.values()] == pytest.approx(
        [0.823679, 0.731369, 0.611958], abs=5e-7
    )
    for other, expected in (("s100b", (2.208984, 0.027176)), ("ndka", (2.797776, 0.005146))):
        found = compare("delong", positive, scores["wfns"], scores[other])
        assert (found.z, found.p) == pytest.approx(expected, abs=5e-7)


@needs_real_data
@pytest.mark.parametrize(("test", "most"), [("hanley-mcneil", 0.55), ("bootstrap", 0.12)])
def test_the_other_tests_are_close_to_delongs_on_real_scores(test, most):
    table = pd.read_csv(SHARED / "statistics" / "camelyon16_slide_scores.csv")
    models = {name: table[name].to_numpy() for name in table.columns[-6:]}
    for positive, scores in (asah(), (table["truth"].to_numpy() == 1, models)):
        for pair in combinations(scores.values(), 2):
            assert compare(test, positive, *pair).z == pytest.approx(
                compare("delong", positive, *pair).z, abs=most
            )


def test_under_its_own_model_the_1983_test_agrees_with_delongs():
    rng, positive = np.random.default_rng(0), np.arange(20_000) % 2 == 0
    shared = rng.normal(size=20_000) + 1.2 * positive
    first, second = shared + 0.1 * positive + rng.normal(size=20_000), shared + rng.normal(size=20_000)
    assert compare("hanley-mcneil", positive, first, second).z == pytest.approx(
        compare("delong", positive, first, second).z, rel=0.05
    )


def test_the_bootstrap_is_that_of_resampling_slides_plainly():
    rng, slides = np.random.default_rng(0), np.repeat(np.arange(12), 15)
    positive = rng.random(180) < 0.4
    first, second = (
        positive * rng.normal(1, 1, 12)[slides] + rng.normal(size=180).round(1) for _ in range(2)
    )
    gaps = []
    for _ in range(600):
        rows = np.concatenate([np.flatnonzero(slides == each) for each in rng.integers(12, size=12)])
        gaps.append(auc(positive[rows], first[rows]) - auc(positive[rows], second[rows]))
    gap = roc_auc_score(positive, first) - roc_auc_score(positive, second)
    assert compare("bootstrap", positive, first, second, slides).z == pytest.approx(
        gap / np.std(gaps), rel=0.1
    )


def test_equal_models_on_correlated_patches_are_seldom_called_different():
    rng, slides, calls = np.random.default_rng(1), np.repeat(np.arange(30), 20), []
    for _ in range(150):
        positive = rng.random(600) < 0.4
        first, second = (positive * rng.normal(1, 1, 30)[slides] + rng.normal(size=600) for _ in range(2))
        calls.append(
            [
                compare("bootstrap", positive, first, second, slides).p,
                compare("hanley-mcneil", positive, first, second).p,
            ]
        )
    by_slide, by_patch = (np.array(calls) < 0.05).mean(axis=0)
    assert by_slide < 0.11 and by_patch > 0.25


def test_one_lucky_draw_is_no_gain():
    rng, positive = np.random.default_rng(0), np.arange(2000) % 2 == 0
    usual = positive + rng.normal(size=(3, 2000))
    assert compare("delong", positive, usual + positive * np.c_[[3, 0, 0]], usual).p > 0.2
    assert compare("delong", positive, usual + positive, usual).p < 0.0005
    assert compare("delong", positive, usual[:2] + positive * np.c_[[3, 0]], usual).p > 0.2


def test_one_swapped_pair_or_two_patients_prove_nothing():
    positive, scores = np.arange(12) % 2 == 1, np.arange(12.0)
    assert compare("hanley-mcneil", positive, scores, scores[[1, 0, *range(2, 12)]]).p > 0.3
    assert compare("bootstrap", positive, scores, -scores, np.arange(12) // 6) is None


@pytest.mark.parametrize("test", ["delong", "hanley-mcneil", "bootstrap"])
def test_a_model_does_not_differ_from_itself_and_one_case_tests_nothing(test):
    positive, scores = np.arange(10) < 5, np.random.default_rng(0).random(10)
    assert compare(test, positive, scores, scores).p == 1
    assert compare(test, np.arange(10) < 1, scores, -scores) is None


@given(st.integers(0, 10_000))
def test_the_roc_curve_is_scikit_learns(seed):
    rng, positive = np.random.default_rng(seed), np.arange(60) < 23
    scores = (rng.normal(size=60) + positive).round(1)
    expected = np.interp(np.linspace(0, 1, 51) + 1e-12, *roc_curve(positive, scores)[:2])
    assert roc(positive, scores) == pytest.approx(expected, abs=6e-4)
