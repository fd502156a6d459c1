"""Ensembles, and other rows that reuse the predictions of finished ones."""

import numpy as np
import pandas as pd
import pytest

import histozoo
from helpers import cohort, invoke, only_row, write_table
from histozoo import InputError, Recipe
from histozoo_plugins.strategies.vote import Vote

HEADS = ["knn:k=1", "logistic", "linear-svm"]


@pytest.fixture
def muddled(root):
    """Labels that the pixels do not tell, so that rows disagree."""
    labels = np.random.default_rng(0).permutation(list("abc") * 16)
    return write_table(root, cohort(root, per_class=24).assign(label=labels))


def member(letter, sure=0.5):
    chances = np.array([[sure if own == letter else (1 - sure) / 3 for own in "abcd"]])
    return histozoo.Predictions(pd.DataFrame(), tuple("abcd"), chances, np.array([letter], object), None)


@pytest.mark.parametrize(
    ("ballots", "winner"),
    [("abb", "b"), ("cba", "c"), ("baab", "b"), ("abab", "a"), ("dcbb", "b"), ("dcba", "d"), ("accbb", "c")],
)
def test_the_majority_wins_and_the_weightiest_member_breaks_a_tie(ballots, winner):
    assert Vote().combine(list(map(member, ballots))).predicted.tolist() == [winner]


def test_a_soft_vote_follows_the_mean_probability():
    members = [member("a", 0.4), member("a", 0.4), member("b", 1)]
    assert [Vote(soft).combine(members).predicted[0] for soft in (False, True)] == ["a", "b"]
    assert Vote().combine(members).probabilities[0, :2] == pytest.approx([0.8 / 3, 1.4 / 3])


def test_a_vote_is_made_from_its_rows_files_in_every_fold_and_draw(muddled):
    board = histozoo.run(
        "classify", muddled, backbone="colour", head=HEADS, strategy="vote", fractions=0.5, draws=2
    )
    table = board.to_pandas().set_index("head")
    first, second, third, vote = (board.predictions(table.loc[head, "row"]) for head in [*HEADS, ""])
    expected = second.predicted.where(second.predicted == third.predicted, first.predicted)
    assert vote.predicted.tolist() == expected.tolist() != first.predicted.tolist()
    assert vote.p_a.tolist() == pytest.approx(((first.p_a + second.p_a + third.p_a) / 3).tolist(), abs=1e-5)
    assert table.loc["", "fit_seconds"] == pytest.approx(table.loc[HEADS, "fit_seconds"].sum(), abs=0.01)


def test_finished_rows_are_not_fitted_again_for_a_vote_or_a_corrector(toys, root):
    table = cohort(root)
    data = write_table(root, table.assign(slide=table["group"], x=range(24), y=0))
    recipes = [Recipe("mean-colour", head="curious"), Recipe("colour", head="curious")]
    histozoo.run("classify", data, recipes=recipes)
    toys.SEEN.clear()
    more = [Recipe(strategy="vote", members=recipes), Recipe("colour", head="curious", corrector="rim")]
    board = histozoo.run("classify", data, recipes=more)
    assert (len(board.results), board.failures, toys.SEEN) == (4, [], [])


@pytest.mark.parametrize("corrector", ["temperature", "temperature+sharpen"])
def test_a_row_is_the_same_whether_its_predictions_were_stored_or_not(toys, muddled, corrector):
    fresh, expected = only_row(
        histozoo.run("classify", muddled, backbone="colour", corrector=corrector, out="a")
    )
    histozoo.run("classify", muddled, backbone="colour", out="b")
    invoke("cache", "prune", "--all")
    board = histozoo.run("classify", muddled, backbone="colour", corrector=corrector, out="b")
    pd.testing.assert_frame_equal(board.predictions(fresh["row"]), expected)
    assert board.results[fresh["row"]]["fits"] == fresh["fits"]
    assert fresh["seconds"].keys() == board.results[fresh["row"]]["seconds"].keys()


def test_a_fitted_corrector_after_a_vote_learns_from_out_of_fold_votes(toys, muddled):
    members = [Recipe("colour", head="knn:k=1"), Recipe("mean-colour", head="knn:k=1")]
    histozoo.run("classify", muddled, recipes=[Recipe(strategy="vote", members=members, corrector="sharpen")])
    fits = [seen for seen in toys.SEEN if isinstance(seen, tuple)]
    assert len(fits) == 5 and all(np.mean(own.codes == labels) < 0.7 for own, labels in fits)


def test_a_recipe_file_names_the_members(table, tmp_path):
    (tmp_path / "vote.toml").write_text(
        'strategy = "vote"\nmembers = [{backbone = "lbp", head = "knn"}, {backbone = "colour"}]'
    )
    assert "vote" in invoke("run", "classify", "--data", table, "--recipe", "vote.toml", "--dry-run").output
    assert invoke("run", "classify", "--data", table, "--recipe", "vote.toml").exit_code == 0
    assert set(pd.read_csv("histozoo-results/leaderboard.csv")["backbone"]) == {
        "lbp",
        "colour",
        "lbp, colour",
    }


def test_a_vote_fails_with_its_member_and_the_others_are_saved(table):
    board = histozoo.run("classify", table, backbone=["lbp", "colour:bins=1"], strategy="vote")
    assert board.to_pandas()["backbone"].tolist() == ["lbp"]
    assert "Its member colour:bins=1 / frozen / logistic did not finish" in str(board.failures[-1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backbone": "lbp", "strategy": "vote"}, "needs two or more"),
        ({"recipes": [{"members": [{"backbone": "lbp"}]}]}, "needs a strategy that combines"),
        ({"recipes": [{"strategy": "vote", "members": "lbp"}]}, "`members` a list"),
        ({"recipes": ["absent.toml"]}, "Cannot read the recipe absent.toml"),
        (
            {"recipes": [Recipe(strategy="vote", members=[Recipe("lbp", corrector="temperature")])]},
            "no corrector",
        ),
    ],
)
def test_an_ensemble_that_cannot_work_is_refused(table, arguments, message):
    with pytest.raises(InputError, match=message):
        histozoo.run("classify", table, **arguments)
