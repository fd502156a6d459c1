"""Nested shares of the training data, and how their rows are scored and shown."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score

import histozoo
from helpers import cohort, invoke, write_table
from histozoo import InputError, Tiling
from histozoo.data.portions import make_portions, thin
from histozoo.data.samples import Samples
from histozoo.data.splits import Fold, Split

FRACTIONS = [0.02, 0.04, 0.08, 0.2, 0.4, 1.0]


def portions(labels, groups, seed=0, fractions=FRACTIONS, counts=(), published=None):
    samples = Samples(pd.DataFrame({"label": labels, "group": list(map(str, groups))}, dtype=object), "test")
    split = Split("", [Fold("0", np.arange(len(labels)), {})], np.zeros(len(labels)), np.array(groups), [])
    return make_portions(samples, split, seed, fractions, counts, 3, published or {})


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 40)), min_size=2, max_size=150),
    st.integers(0, 99),
)
def test_subsets_are_nested_whole_groups_that_hold_every_class(rows, seed):
    labels, groups = map(np.array, zip(*rows, strict=True))
    made = portions(labels, groups, seed)
    for draw in range(3):
        subsets = [set(each.folds[min(draw, len(each.folds) - 1)].train.tolist()) for each in made]
        assert len(subsets[0]) == len(rows) and all(small <= large for large, small in pairwise(subsets))
        for subset in map(list, subsets):
            assert set(labels[subset]) == set(labels) and np.isin(groups, groups[subset]).sum() == len(subset)
    (alone,) = portions(labels, groups, seed, [0.2])
    assert alone.fingerprint == made[2].fingerprint


def test_subsets_have_the_asked_size_and_the_cohorts_balance_and_draws_differ():
    labels = np.where(np.arange(157) < 63, "tumour", "normal")
    made = portions(labels, range(157))
    assert [each.n_groups for each in made] == [157, 63, 31, 13, 6, 3]
    assert [len(each.folds) for each in made] == [1, 3, 3, 3, 3, 3]
    assert all(
        abs((labels[fold.train] == "tumour").sum() - 0.4 * len(fold.train)) <= 1
        for each in made
        for fold in each.folds
    )
    assert len({tuple(fold.train) for fold in made[2].folds}) == 3


def test_a_studys_own_counts_apply_to_a_cohort_of_its_size_only():
    labels, counts = np.tile(["a", "b"], 79), dict(zip(FRACTIONS, [3, 6, 12, 25, 50, 157], strict=True))
    assert [each.n_groups for each in portions(labels[:157], range(157), published=counts)] == [
        157,
        50,
        25,
        12,
        6,
        3,
    ]
    assert portions(labels[:100], range(100), published=counts)[1].n_groups == 40
    assert [(each.fraction, each.n_groups) for each in portions(labels[:100], range(100), 0, [], [25])] == [
        (0.25, 25)
    ]


def test_training_patches_of_slides_are_capped_and_balanced_as_asked():
    table = pd.DataFrame({"slide": np.repeat(["s", "t"], 100), "label": ["tumour"] * 10 + ["normal"] * 190})

    def counts(**settings):
        kept = thin(Samples(table, "test", tiling=Tiling(**settings), outside="normal"), np.arange(200), 0)
        return table["label"][kept].value_counts().to_dict()

    assert counts(per_slide=30) == {"normal": 60, "tumour": 10}
    assert counts(background_ratio=1.2) == {"normal": 12, "tumour": 10}


def test_every_recipe_trains_on_the_same_subsets_and_is_scored_by_its_mean_over_draws(toys, table):
    board = histozoo.run(
        "classify", table, backbone=["colour", "lbp"], head=["curious", "knn"], train_groups=[2], draws=2
    )
    groups = [tuple(seen["groups"]) for seen in toys.SEEN]
    assert groups[:10] == groups[10:] and {len(set(each)) for each in groups} == {2}
    for line in board.to_pandas().itertuples():
        by_draw = [
            balanced_accuracy_score(own["label"], own["predicted"])
            for _, own in board.predictions(line.row).groupby("draw")
        ]
        assert (line.n_test, line.train_groups, line.draws) == (24, 2, 2)
        assert [line.balanced_accuracy, line.balanced_accuracy_sd] == pytest.approx(
            [np.mean(by_draw), np.std(by_draw, ddof=1)]
        )


def test_rows_are_ranked_within_their_fraction_and_the_whole_is_the_usual_row(table):
    (whole,) = histozoo.run("classify", table, backbone="colour", out="plain").results
    board = histozoo.run("classify", table, backbone=["colour", "lbp"], fractions="50%,1")
    lines = [
        line.split("|")
        for line in Path("histozoo-results/leaderboard.md").read_text().splitlines()
        if "logistic" in line
    ]
    assert [(line[1].strip(), line[2].strip()) for line in lines] == [("1", "colour"), ("2", "lbp")] * 2
    assert board.to_pandas()["row"][0] == whole and "repeats" not in str(board)
    again = invoke(*board.results[board.to_pandas()["row"][2]]["command"].split()[1:], "--out", "again")
    assert again.exit_code == 0 and list(histozoo.leaderboard("again").results) == [
        board.to_pandas()["row"][2]
    ]


def test_without_groups_a_fraction_counts_patches(root):
    board = histozoo.run(
        "classify",
        write_table(root, cohort(root, 25).drop(columns="group")),
        backbone="colour",
        fractions=0.25,
    )
    (result,) = board.results.values()
    assert {fit["n_train"] for fit in result["fits"]} == {10} and result["split"]["groups"] == "patches"


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"fractions": "2,20"}, "--train-groups"),
        ({"fractions": "0"}, "above 0"),
        ({"fractions": "half"}, "takes numbers"),
        ({"train_groups": "0.5"}, "--fractions"),
        ({"train_groups": 9}, "only 5 groups"),
        ({"train_groups": 2, "fractions": 1}, "not both"),
        ({"draws": 0}, "--draws"),
    ],
)
def test_shares_that_cannot_be_are_refused(table, asked, message):
    with pytest.raises(InputError, match=message):
        histozoo.run("classify", table, backbone="colour", **asked)
