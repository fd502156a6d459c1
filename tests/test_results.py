import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import histozoo
from helpers import cohort, invoke, only_row, write_table
from histozoo import InputError, Predictions
from histozoo.data.splits import Fold
from histozoo.report.predictions import prediction_table
from histozoo.report.spreadsheet import read_csv, write_csv

OUT = Path("histozoo-results")
HERE = Path(__file__).parent
PUBLISHED = sorted((HERE.parent / "leaderboards").glob("*/results"))


def check_scores(board):
    for line in board.to_pandas().itertuples():
        by_draw = []
        for _, test in board.predictions(line.row).query("split == 'test'").groupby("draw"):
            chances = test.reindex(columns="p_" + test["label"].unique(), fill_value=0)  # 0 if never trained
            aucs = [roc_auc_score(test["label"] == name[2:], chances[name]) for name in chances]
            by_draw.append([balanced_accuracy_score(test["label"], test["predicted"]), np.mean(aucs)])
        assert [line.balanced_accuracy, line.auc] == pytest.approx(np.mean(by_draw, axis=0))


def test_the_files_have_the_promised_columns_and_agree(table):
    board = histozoo.run("classify", table, backbone=["lbp", "colour:bins=4"], head=["logistic", "knn"])
    lines = pd.read_csv(OUT / "leaderboard.csv")
    promised = "row suite backbone strategy head corrector aggregator fraction precision n_test accuracy"
    assert {*promised.split(), "balanced_accuracy", "macro_f1", "auc", "seconds"} <= set(lines)
    assert lines["backbone"].tolist() == ["colour:bins=4"] * 2 + ["lbp"] * 2
    header = (OUT / "results" / lines["row"][0] / "predictions.csv").read_text().split()[0]
    assert header == "id,split,fold,draw,label,predicted,p_a,p_b,group"
    check_scores(board)


def test_a_second_run_adds_rows_and_skips_finished_ones(table):
    histozoo.run("classify", table, backbone="colour")
    (first,) = OUT.glob("results/*/result.json")
    written = first.stat().st_mtime_ns
    assert len(histozoo.run("classify", table, backbone=["colour", "colour:bins=16", "lbp"]).results) == 2
    assert first.stat().st_mtime_ns == written


def test_a_row_without_its_predictions_runs_again(table):
    (row,) = histozoo.run("classify", table, backbone="colour").results
    (OUT / "results" / row / "predictions.csv").unlink()
    assert len(histozoo.run("classify", table, backbone="colour").predictions(row)) == 24


def test_a_result_holds_the_command_and_the_recipe_that_make_it_again(root):
    cohort(root)
    arguments = {"backbone": "lbp+colour:bins=8", "head": "knn", "seed": np.int64(4), "group_from": r"(P\d)_"}
    result, predictions = only_row(histozoo.run("classify", root, **arguments))
    assert invoke(*shlex.split(result["command"])[1:], "--out", "again").exit_code == 0
    again, repeated = only_row(histozoo.leaderboard("again"))
    assert again["row"] == result["row"]
    pd.testing.assert_frame_equal(repeated, predictions)
    board = histozoo.run("classify", root, recipes=[result["recipe"]], seed=4, group_from=r"P\d")
    assert only_row(board)[0]["row"] == result["row"]


def test_a_frame_gives_the_row_of_its_table(root, monkeypatch):
    frame = cohort(root)
    histozoo.run("classify", write_table(root, frame), backbone="colour", out=root / "out")
    monkeypatch.chdir(root)
    assert len(histozoo.run("classify", frame[::-1], backbone="colour", out="out").results) == 1


def test_only_rows_of_equal_data_and_split_are_ranked_together(root):
    frame = cohort(root)
    for labels, split in ((frame["label"], None), (frame["label"], "random"), (["a", "b"] * 12, None)):
        histozoo.run(
            "classify", write_table(root, frame.assign(label=labels)), backbone="colour", split=split
        )
    assert (OUT / "leaderboard.md").read_text().count("\n## ") == 3


def test_the_board_is_rebuilt_from_result_files_alone(root, table, tmp_path):
    histozoo.run("classify", table, backbone=["colour", "lbp"])
    shutil.copytree(OUT / "results", "copy/results")
    shutil.rmtree(root), shutil.rmtree(tmp_path / "cache")
    assert invoke("leaderboard", "copy").exit_code == 0
    for name in ("leaderboard.csv", "leaderboard.md", "leaderboard.html"):
        assert (Path("copy") / name).read_bytes() == (OUT / name).read_bytes()


@pytest.mark.parametrize(("text", "message"), [('{"format": 99}', "later histozoo"), ('{"form', "damaged")])
def test_a_result_that_cannot_be_read_is_named_and_kept(table, text, message):
    path = OUT / "results/abc/result.json"
    path.parent.mkdir(parents=True)
    path.write_text(text)
    with pytest.raises(InputError, match=rf"abc/result\.json.*{message}"):
        histozoo.run("classify", table, backbone="colour")
    assert path.read_text() == text


def test_names_stay_text_everywhere(root):
    names = {"a": "=1+1", "b": "<b>x</b>", "c": "a_b|c"}
    groups = dict(zip([f"P{at}" for at in range(6)], ["007", "7", "1E5", "NA", "@me", "'=x"], strict=True))
    frame = cohort(root, classes="abc").replace({"label": names, "group": groups})
    board = histozoo.run("classify", write_table(root, frame, "<i>a_b|c.csv"), backbone="colour")
    result, predictions = only_row(board)
    assert set(predictions["label"]) == set(names.values())
    assert set(predictions["group"]) == set(groups.values())
    with (OUT / "results" / result["row"] / "predictions.csv").open() as file:
        assert not any(cell.startswith(("=", "@")) for line in csv.reader(file) for cell in line)
    page = (OUT / "rows" / f"{result['row']}.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>" not in page and "<i>" not in page
    assert r"\<i\>a\_b\|c.csv" in (OUT / "leaderboard.md").read_text()


@given(cells=st.lists(st.text("'=+-@\t\r\n,\" 07aé"), min_size=1))
def test_any_text_survives_a_write_and_a_read(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    write_csv(path, pd.DataFrame({"n": 1, "text": cells}))
    assert read_csv(path)["text"].tolist() == cells


def test_sure_predictions_do_not_tie():
    doubts = np.array([1e-9, 2e-9, 1e-12])
    blank = np.full(3, "", dtype=object)
    sure = Predictions(pd.DataFrame({"id": list("xyz")}), ("a", "b"), np.c_[doubts, 1 - doubts], blank, blank)
    assert prediction_table(sure, blank, "test", Fold("0", blank, {}))["p_b"].argsort().tolist() == [1, 0, 2]


@pytest.mark.parametrize("results", PUBLISHED, ids=lambda path: path.parent.name)
def test_published_boards_follow_from_their_predictions(results):
    board = histozoo.leaderboard(results, out="rebuilt")
    check_scores(board)
    assert Path("rebuilt/leaderboard.md").read_text() == (results.parent / "leaderboard.md").read_text()


def test_a_result_of_format_1_still_opens():
    """Never regenerate this fixture: it stands for what users have stored."""
    board = histozoo.leaderboard(HERE / "stored" / "format-1", out="rebuilt")
    result, predictions = only_row(board)
    assert json.loads(next((HERE / "stored" / "format-1").rglob("result.json")).read_text())["format"] == 1
    assert (result["recipe"]["backbone"], len(predictions)) == ("lbp", 24)
    check_scores(board)


def test_a_corrected_result_still_opens_and_can_be_fitted(table):
    """Never regenerate this fixture either."""
    check_scores(histozoo.leaderboard(stored := HERE / "stored" / "format-2-corrected", out="rebuilt"))
    assert histozoo.fit(stored, table).about["recipe"]["corrector"] == "temperature"


def test_a_result_of_format_2_still_opens():
    """Never regenerate this fixture either."""
    board = histozoo.leaderboard(HERE / "stored" / "format-2", out="rebuilt")
    lines = board.to_pandas()
    assert {result["format"] for result in board.results.values()} == {2}
    assert lines[["fraction", "draws", "n_test"]].to_numpy().tolist() == [[0.5, 2, 6]] * 2
    assert lines["patch_p_value"].notna().sum() == 1
    check_scores(board)


def test_a_result_that_lacks_any_key_opens_or_is_refused_by_name(table):
    board = histozoo.run("classify", table, backbone="colour")
    (path,) = Path("histozoo-results").glob("results/*/result.json")
    whole, refused = path.read_text(), set()
    for outer in (None, "recipe", "data", "split", "scores", "hardware"):
        for key in json.loads(whole).get(outer, json.loads(whole)):
            result = json.loads(whole)
            del result.get(outer, result)[key]
            path.write_text(json.dumps(result))
            try:
                assert "balanced acc." in repr(histozoo.leaderboard(board))
            except histozoo.InputError as error:
                assert f"{path} is damaged" in str(error)
                refused.add(key)
    assert {"format", "backbone", "fingerprint", "patch", "cpu"} <= refused and "versions" not in refused


def test_a_corrected_table_outdates_its_rows_until_the_correction_is_undone(root):
    rows = cohort(root)

    def run(table, name="table.csv"):
        return histozoo.run("classify", write_table(root, table, name), backbone=["colour", "lbp"])

    first = run(rows).results.keys()
    board = run(rows.assign(label=["b", *rows["label"][1:]]), "a/../table.csv")
    assert board.outdated == dict.fromkeys(first, "data") and "mean_rank" not in board.to_pandas()
    assert board.to_pandas()["outdated"].fillna("").tolist() == ["", "", "data", "data"]
    assert "on table.csv (earlier version)" in repr(board)
    assert (
        (OUT / "leaderboard.tex").read_text().count("caption")
        == len([*OUT.glob("figures/*-scores.svg")])
        == 1
    )
    assert histozoo.fit(board).about["evaluation"]["row"] not in first
    assert run(rows).outdated.keys() == board.results.keys() - first
    assert len(run(rows[1:], "other.csv").outdated) == 2


def test_a_row_of_earlier_code_is_marked_and_ids_stand_for_folders(table):
    def run(function):
        return histozoo.run(
            "classify", table, backbone=histozoo.Backbone("mine", function=function), baseline=False
        )

    (old,) = run(lambda image: image.mean((0, 1))).results
    board = run(lambda image: image.mean((0, 1))[2:])
    assert board.outdated == {old: "code"} and "earlier" in repr(board)
    assert board.to_pandas()["row"].iloc[-1] == old and "earlier" not in (OUT / "leaderboard.tex").read_text()
    assert "mine, earlier code" in next(OUT.glob("figures/*-scores.svg")).read_text()
    assert histozoo.compare(*board.results).first["row"] == next(iter(board.results))
    assert histozoo.leaderboard(".", table).results.keys() == board.results.keys()
