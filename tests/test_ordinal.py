"""Ordered classes: their order, their scores and their head."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, mean_absolute_error
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

import histozoo
from helpers import invoke, noisy, only_row, save, touch_images, write_table
from histozoo import InputError
from histozoo.data.loading import load_samples
from histozoo.data.order import find_ranks
from histozoo.scoring.metrics import score
from histozoo_plugins import heads


@pytest.mark.parametrize(
    "ranks",
    [
        {"0": 0, "1+": 1, "2+": 2, "3+": 3},
        {"0": 0, "+1": 1, "+3": 3},
        {"-1": -1, "5": 5, "10": 10},
        {"Score 0": 0, "score_1": 1, "Score2": 2},
        {"HER2_0": 0, "HER2_1+": 1, "HER2_3+": 3},
        {"0,5": 0.5, "1": 1, "1.5": 1.5},
        {"-": 0, "+": 1, "+++": 3},
        {"-": 0, "+/-": 1, "+": 2},
        {"0 - negative": 0, "1+ weak": 1, "3_strong": 3},
        {"I": 1, "II": 2, "IV": 4},
        {"Negative": 0, "Weak": 1, "Moderate": 2, "Strong": 3},
        {"negative": 0, "equivocal": 1, "positive": 2},
    ],
)
def test_usual_scales_are_known(ranks):
    assert list(find_ranks(sorted(ranks), (), "data").items()) == list(ranks.items())


@pytest.mark.parametrize(
    "classes",
    [
        ["tumour", "stroma"],
        ["1", "1+", "2"],
        ["T1", "N2"],
        ["0-5%", "5-15%"],
        ["0", "1", "2", "99"],
        ["patient-1", "patient-2"],
    ],
)
def test_other_names_are_not_guessed(classes):
    assert find_ranks(classes, (), "data") is None


@given(st.lists(st.tuples(st.sampled_from([0, 1, 3]), st.sampled_from([0, 1, 3])), min_size=1, max_size=40))
def test_kappa_and_the_error_are_scikit_learns_on_the_whole_scale(pairs):
    truth, guess = np.array(pairs).T
    names = [each.astype(str).astype(object) for each in (truth, guess)]
    got = score(*names, np.zeros((len(pairs), 3)), ["0", "1", "3"], {"0": 0, "1": 1, "3": 3})
    assert got["mae"] == pytest.approx(mean_absolute_error(truth, guess))
    if len({*truth, *guess}) == 1:
        assert got["kappa"] is None
    else:
        expected = cohen_kappa_score(truth, guess, labels=range(4), weights="quadratic")
        assert got["kappa"] == pytest.approx(expected)


def graded(n=300, width=4, cuts=(-2, 0, 1.5)):
    rng = np.random.default_rng(0)
    X = StandardScaler().fit_transform(rng.normal(size=(n, width)))
    return X, np.digitize(2 * X[:, 0] - X[:, 1] + rng.logistic(size=n), cuts)


def test_the_ordinal_head_maximises_the_likelihood_as_written_in_textbooks():
    X, y = graded()

    def chances(values):
        below = expit(values[4:] - (X @ values[:4])[:, None])
        return np.diff(below, prepend=0, append=1)

    def objective(values):
        return -np.log(chances(values)[np.arange(len(y)), y]).sum() + values[:4] @ values[:4] / (2 * 0.5)

    best = minimize(
        objective,
        [0, 0, 0, 0, -2, 0, 2],
        method="SLSQP",
        bounds=[(-9, 9)] * 4 + [(-9, -1), (-0.9, 0.7), (0.8, 9)],
        tol=1e-10,
    )
    assert heads.ordinal(0.5, balanced=False).fit(X, y).predict_proba(X) == pytest.approx(
        chances(best.x), abs=1e-3
    )


def test_with_two_classes_it_is_logistic_regression():
    X, y = graded(width=400, cuts=[1])
    expected = LogisticRegression(alpha=1, class_weight="balanced", tol=1e-9).fit(X, y).predict_proba(X)
    assert heads.ordinal(1).fit(X, y).predict_proba(X) == pytest.approx(expected, abs=3e-3)


def test_it_follows_the_ranks_and_survives_separable_classes():
    y = np.arange(60) % 3
    X = np.array([0.0, 2, 1])[y][:, None] + np.random.default_rng(0).normal(0, 0.01, (60, 1))
    head = heads.ordinal().fit(X, y, list(StratifiedKFold(3).split(X, y)), ranks=np.array([0, 2, 1]))
    assert head.predict_proba(X)[np.arange(60), y].min() > 0.95
    assert head.predict_proba(1e3 * X).sum(axis=1) == pytest.approx(1)


def shades(root, names):
    rows = [(f"{at}.png", names[at % len(names)], at // 8) for at in range(12 * len(names))]
    for at, (path, _, _) in enumerate(rows):
        save(root / path, noisy([60 + 45 * (at % len(names))] * 3, at, noise=5))
    return write_table(root, pd.DataFrame(rows, columns=["path", "label", "group"]))


def test_words_are_ranked_by_meaning_in_any_suite(toys, root):
    data = shades(root, ["low", "medium", "high"])
    result, _ = only_row(histozoo.run("classify", data, backbone="mean-colour", head="ordinal"))
    assert result["scores"]["patch"]["test"]["accuracy"] == 1


def test_unknown_words_need_an_order_which_then_rules_the_board(toys, root):
    data, words = shades(root, ["well", "fair", "poor"]), ["-b", "mean-colour", "--head", "ordinal"]
    for suite in ("glut1", "classify"):
        refused = invoke("run", suite, "--data", data, *words)
        assert refused.exit_code == 2 and "--order" in refused.stderr
    with pytest.raises(InputError, match="leaves out 'poor'"):
        histozoo.run("glut1", data, order="well,fair")
    assert invoke("run", "classify", "--data", data, *words, "--order", "Well, fair, poor").exit_code == 0
    result, _ = only_row(histozoo.leaderboard("histozoo-results"))
    test = result["scores"]["patch"]["test"]
    assert (list(test["per_class"]), test["kappa"], test["mae"]) == (["well", "fair", "poor"], 1, 0)
    assert "--order Well,fair,poor" in result["command"]


def samples_of(root, **columns):
    paths = [f"{at}.png" for at in range(len(next(iter(columns.values()))))]
    return load_samples(write_table(touch_images(root, *paths), pd.DataFrame({"path": paths, **columns})))


def test_a_score_column_is_the_label_and_its_na_a_blank(root):
    samples = samples_of(root, **{"ER score": ["0", "1+", "NA", "3+"]})
    assert samples.classes == ("0", "1+", "3+") and "Left out 1 row with no label." in samples.notes
    assert "from 'Label', and not from 'score'" in samples_of(root, score=[0, 1], Label=["a", "b"]).notes[0]
    with pytest.raises(InputError, match="ER score, HER2 score could each be the label"):
        samples_of(root, **{"ER score": [0, 1], "HER2 score": [1, 0]})


@pytest.mark.parametrize(
    ("slide", "core", "n_groups"),
    [
        pytest.param(lambda at: at % 2, lambda at: at // 2, 30, id="two sections of one microarray"),
        pytest.param(lambda at: at // 30, lambda at: at // 2, 30, id="two microarrays"),
        pytest.param(lambda at: at // 10 * 2 + at % 2, lambda at: at // 2, 6, id="two sections of six"),
        pytest.param(lambda at: at // 6, lambda at: at % 3, 10, id="biopsies with cores 1 to 3"),
        pytest.param(lambda at: at // 6, lambda at: at // 2, 10, id="biopsies with named cores"),
    ],
)
def test_cores_or_slides_stand_in_for_patients_as_the_layout_shows(root, slide, core, n_groups):
    at = np.arange(60)
    table = samples_of(root, score=at % 2, slide=slide(at), core=core(at)).table
    assert table.get("group", table["slide"]).nunique() == n_groups
