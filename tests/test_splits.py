import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import histozoo
from helpers import cohort, noisy, only_row, save, write_table
from histozoo import InputError
from histozoo.data.folds import deal, inner_folds

ROWS = st.lists(st.tuples(st.integers(0, 14), st.integers(0, 3)), min_size=1, max_size=80)


def run(root, table, **arguments):
    return only_row(histozoo.run("classify", write_table(root, table), backbone="colour", **arguments))


@given(ROWS, st.integers(0, 99))
def test_units_stay_whole_and_no_fold_is_empty(rows, seed):
    units, strata = np.transpose(rows)
    folds = deal(units, strata, 5, seed)
    assert len(set(zip(units, folds, strict=True))) == len(set(units))
    assert set(folds) == set(range(min(5, len(set(units)))))


@given(ROWS, st.integers(0, 99))
def test_a_class_of_two_units_is_in_every_training_set(rows, seed):
    units, strata = np.transpose(rows)
    folds = deal(units, strata, 5, seed)
    for stratum in set(strata):
        assert len(set(folds[strata == stratum])) >= min(2, len(set(units[strata == stratum])))


@given(st.lists(st.integers(0, 5), min_size=5, max_size=200), st.integers(0, 99))
def test_single_patches_are_dealt_evenly(strata, seed):
    folds = deal(np.arange(len(strata)), np.array(strata), 5, seed)
    counts = pd.crosstab(folds, np.array(strata)).to_numpy()
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(axis=1)) <= 1


@given(ROWS)
def test_inner_folds_part_the_rows_between_units(rows):
    units, strata = np.transpose(rows)
    for fit, check in inner_folds(units, strata, 0):
        assert sorted([*fit, *check]) == list(range(len(rows)))
        assert not set(units[fit]) & set(units[check])


def test_the_default_is_five_folds_of_whole_groups(root):
    result, predictions = run(root, cohort(root))
    assert result["split"]["description"] == "5 stratified folds; 6 groups, each kept whole"
    assert predictions.groupby("group")["fold"].nunique().max() == 1
    assert predictions["id"].is_unique and len(predictions) == 24 and set(predictions["split"]) == {"test"}


def test_the_board_says_when_no_groups_are_known(root, tmp_path):
    run(root, cohort(root).drop(columns="group"))
    for name in ("md", "html", "csv"):
        assert "no groups known" in (tmp_path / "histozoo-results" / f"leaderboard.{name}").read_text()


def test_given_folds_are_kept_and_random_ignores_them(root):
    table = cohort(root).assign(fold=lambda table: np.where(table["group"] < "P2", "10", "2"))
    _, kept = run(root, table, out="kept")
    assert kept.set_index("id")["fold"].to_dict() == table.set_index("path")["fold"].to_dict()
    result, ignored = run(root, table, split="random", out="random")
    assert result["split"]["description"] == "5 random stratified folds; groups ignored"
    assert ignored.groupby("group")["fold"].nunique().max() > 1


def test_a_given_split_is_kept(root):
    sides = {"P0": "test", "P1": "Valid", "P2": "external"}
    result, predictions = run(
        root, cohort(root).assign(split=lambda t: t["group"].map(sides).fillna("train"))
    )
    assert predictions.groupby("split")["group"].unique().map(list).to_dict() == {
        "external": ["P2"],
        "test": ["P0"],
        "val": ["P1"],
    }
    assert result["fits"][0]["n_train"] == 12


def test_val_is_the_test_where_there_is_no_other(root):
    result, predictions = run(
        root, cohort(root).assign(split=lambda t: np.where(t["group"] == "P0", "val", "train"))
    )
    assert set(predictions["split"]) == {"test"}
    assert "validation split is scored" in result["split"]["notes"][0]


def test_external_samples_are_predicted_once_under_cross_validation(root):
    _, predictions = run(
        root, cohort(root).assign(split=lambda t: np.where(t["group"] == "P0", "external", ""))
    )
    assert predictions["id"].is_unique
    assert predictions["split"].value_counts().to_dict() == {"test": 20, "external": 4}


def test_a_given_split_that_parts_groups_says_so(root):
    result, _ = run(root, cohort(root).assign(split=(["train"] * 10 + ["test"] * 2) * 2))
    assert result["split"]["description"].endswith("2 groups on both sides")


def test_one_picture_in_train_and_test_is_refused_by_both_names(root):
    table = cohort(root).assign(split="train")
    Image.open(root / "a/P0_0.png").save(root / "copy.bmp")
    table.loc[len(table)] = ["copy.bmp", "a", "P9", "test"]
    with pytest.raises(InputError, match=r"a/P0_0\.png \(train\) and copy\.bmp \(test\)"):
        run(root, table)


def test_blank_tiles_are_no_leak(root):
    table = cohort(root).assign(split="train")
    for side in ("train", "test"):
        save(root / f"{side}.png", np.full((16, 16, 3), 255, np.uint8))
        table.loc[len(table)] = [f"{side}.png", "a", side, side]
    assert run(root, table)[1]["id"].tolist() == ["test.png"]


@pytest.mark.parametrize("split", ["auto", "random"])
def test_our_own_folds_keep_copies_together(root, split):
    table = cohort(root)
    for index in range(6):
        Image.open(root / "a/P0_0.png").save(root / f"copy{index}.tif")
        table.loc[len(table)] = [f"copy{index}.tif", "a", f"Q{index}"]
    folds = run(root, table, split=split)[1].set_index("id")["fold"]
    assert set(folds.filter(like="copy")) == {folds["a/P0_0.png"]}


def test_a_class_of_one_group_is_named_and_shifts_no_column(root):
    table = cohort(root, classes="abc").query("label != 'a' or group == 'P0'")
    result, predictions = run(root, table)
    assert "Class 'a' occurs in one group only" in result["split"]["notes"][0]
    unseen = predictions[predictions["group"] == "P0"]
    assert (unseen["p_a"] == 0).all()
    assert (unseen.loc[unseen["label"] == "c", "p_c"] > 0.5).all()


def test_patients_taken_for_classes_are_refused(root):
    with pytest.raises(InputError, match=r"each class .* lies within one group"):
        run(root, cohort(root).assign(label=lambda table: table["group"]))


def test_copies_with_two_labels_are_named(root):
    table = cohort(root)
    Image.open(root / "a/P0_0.png").save(root / "copy.png")
    table.loc[len(table)] = ["copy.png", "b", "P0"]
    assert "a/P0_0.png (a) and copy.png (b)" in run(root, table)[0]["split"]["notes"][1]


def test_one_group_cannot_be_split(root):
    with pytest.raises(InputError, match="none can be held out"):
        run(root, cohort(root).assign(group="P0"))


@pytest.mark.parametrize("head", ["logistic", "linear-svm", "rbf-svm", "knn"])
def test_labels_that_only_follow_the_patient_score_near_chance(root, head):
    """Twenty coin flips have a standard error of 0.11. Random tiles give the answer away."""
    rng, rows = np.random.default_rng(1), []
    for patient, label in enumerate(rng.permutation(["a", "b"] * 10)):
        tint = rng.uniform(40, 215, 3)
        for index in range(10):
            save(root / f"{patient}_{index}.png", noisy(tint, len(rows), noise=12))
            rows.append({"path": f"{patient}_{index}.png", "label": label, "patient": patient})
    honest, _ = run(root, pd.DataFrame(rows), head=head, out="honest")
    leaky, _ = run(root, pd.DataFrame(rows), head=head, split="random", out="leaky")
    assert honest["scores"]["patch"]["test"]["balanced_accuracy"] < 0.72
    assert leaky["scores"]["patch"]["test"]["balanced_accuracy"] > 0.9
    if head == "logistic":  # inner folds that parted patients would see no reason to regularise
        assert max(fit["head"]["C"] for fit in honest["fits"]) < min(
            fit["head"]["C"] for fit in leaky["fits"]
        )


@pytest.mark.parametrize("head", ["logistic", "linear-svm", "rbf-svm", "knn"])
def test_test_labels_change_no_prediction(root, head):
    table = cohort(root).assign(split=lambda table: np.where(table["group"] < "P2", "test", "train"))
    swapped = table.assign(
        label=np.where(table["split"] == "test", table["label"].to_numpy()[::-1], table["label"])
    )
    first, second = (run(root, each, head=head, out=out)[1] for each, out in ((table, "1"), (swapped, "2")))
    assert (first["label"] != second["label"]).all()
    pd.testing.assert_frame_equal(first.drop(columns="label"), second.drop(columns="label"), check_exact=True)
