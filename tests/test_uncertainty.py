import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics

from histozoo.scoring.uncertainty import Estimate, blocks_of, gaps, holm, interval, leave_out


def of_means(values):
    """The mean of one value a block."""
    values = np.asarray(values, float)
    return Estimate(np.array([values.mean()]), (values.sum() - values) / (len(values) - 1))


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.integers(2, 4), st.integers(0, 999))
def test_each_left_out_score_equals_scikit_learns_on_the_rest(n_classes, seed):
    rng = np.random.default_rng(seed)
    truth = np.r_[np.tile(range(n_classes), 2), rng.integers(n_classes, size=20)]
    blocks = rng.integers(3, size=28)
    blocks = blocks_of(np.r_[[0] * n_classes, [1] * n_classes, blocks[:20]])
    guess, weights = rng.integers(n_classes, size=len(truth)), rng.integers(1, 4, (len(truth), n_classes))
    chances = weights / weights.sum(axis=1, keepdims=True)  # coarse, so that scores tie
    found = leave_out(truth, guess, chances, blocks, np.arange(n_classes), 1 if n_classes == 2 else None)
    rest = blocks != (block := seed % (blocks.max() + 1))
    truth, guess, chances = truth[rest], guess[rest], chances[rest]
    expected = {
        "accuracy": metrics.accuracy_score(truth, guess),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, guess),
        "macro_f1": metrics.f1_score(truth, guess, average="macro"),
        "auc": metrics.roc_auc_score(truth, chances[:, 1] if n_classes == 2 else chances, multi_class="ovr"),
        "kappa": metrics.cohen_kappa_score(truth, guess, weights="quadratic"),
    }
    assert {name: found[name][block] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("right", [450, 499])
def test_for_independent_cases_the_interval_is_wilsons(right):
    expected = stats.binomtest(right, 500).proportion_ci(method="wilson")
    assert interval(of_means(np.arange(500) < right)) == pytest.approx(list(expected), abs=2e-4)


def test_many_classes_and_cases():
    truth = np.arange(2000) % 40
    found = leave_out(truth, truth, np.eye(40)[truth], blocks_of(np.arange(2000)), None, None)
    assert all((own == 1).all() and len(own) == 1000 for own in found.values())


def test_a_perfect_score_has_an_interval_and_one_group_has_none():
    assert interval(of_means([1] * 20)) == pytest.approx([20 / (20 + stats.t.ppf(0.975, 19) ** 2), 1])
    assert interval(Estimate(np.array([0.9]), np.array([np.nan]))) is None


@given(st.integers(3, 30), st.integers(0, 999))
def test_for_means_the_test_is_students_paired_one(size, seed):
    first, second = np.random.default_rng(seed).random((2, size))
    found, expected = gaps([of_means(first), of_means(second)]), stats.ttest_rel(first, second)
    assert found.p[0, 1] == pytest.approx(expected.pvalue)
    assert found.difference[0, 1] + found.margin[0, 1] == pytest.approx(expected.confidence_interval().high)


def test_equal_rows_do_not_differ_and_a_constant_gap_has_the_sign_tests_p():
    assert gaps([of_means([1, 0, 1])] * 2).p[0, 1] == 1
    assert gaps([of_means([1] * 4), of_means([0.5] * 4)]).p[0, 1] == stats.binomtest(4, 4).pvalue


def test_the_scatter_of_draws_widens_an_interval_and_a_test():
    steady, scattered = (
        Estimate(np.array(own), np.full(50, 0.8)) for own in ([0.7, 0.71, 0.72], [0.7, 0.8, 0.9])
    )
    assert gaps([scattered, steady]).p[0, 1] == pytest.approx(
        stats.ttest_rel(scattered.draws, steady.draws).pvalue
    )
    assert np.diff(interval(scattered)) > 5 * np.diff(interval(steady))


def test_holm_on_a_worked_table():
    p = np.array([[1, 0.04, 0.01], [0.04, 1, 0.03], [0.01, 0.03, 1]])
    assert holm(p)[[0, 0, 1], [1, 2, 2]] == pytest.approx([0.06, 0.03, 0.06])


def simulate(rng, n_patients):
    """Patients differ in size, in their share of tumour, and in how each model fares on them."""
    patient = np.repeat(np.arange(n_patients), rng.integers(10, 60, n_patients))
    truth = (rng.random(len(patient)) < rng.beta(2, 3, n_patients)[patient]).astype(int)
    shared, rows = rng.normal(0, 0.6, len(patient)), []
    for _ in range(2):
        ease, bias = (rng.normal(mean, 0.5, n_patients)[patient] for mean in (1, 0))
        chance = special.expit((2 * truth - 1) * ease + bias + shared + rng.normal(0, 0.6, len(patient)))
        rows.append((truth, (chance > 0.5).astype(int), np.c_[1 - chance, chance]))
    return patient, rows


def test_with_twenty_patients_intervals_cover_and_equal_models_are_seldom_called_different():
    rng = np.random.default_rng(0)
    truth, guess, chances = simulate(rng, 30_000)[1][0]
    true = {
        "accuracy": metrics.accuracy_score(truth, guess),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, guess),
        "macro_f1": metrics.f1_score(truth, guess, average="macro"),
        "auc": metrics.roc_auc_score(truth, chances[:, 1]),
    }
    covered, different = ({name: [] for name in true} for _ in range(2))
    for _ in range(2000):
        patient, rows = simulate(rng, 20)
        # Leaving out a spare copy of one case gives the score of them all.
        padded = [[np.r_[own, own[:1]] for own in row] for row in rows]
        found = [leave_out(*row, blocks_of(patient), None, 1) for row in rows]
        whole = [leave_out(*row, np.r_[0 * patient, 1], None, 1) for row in padded]
        for name, value in true.items():
            pair = [Estimate(all_of[name][1:], own[name]) for all_of, own in zip(whole, found, strict=True)]
            low, high = interval(pair[0])
            covered[name].append(low <= value <= high)
            different[name].append(gaps(pair).p[0, 1] < 0.05)
    for name in true:
        print(name, np.mean(covered[name]), np.mean(different[name]))
        assert 0.90 <= np.mean(covered[name]) <= 0.98
        assert np.mean(different[name]) <= 0.07
