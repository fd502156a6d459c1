import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import histozoo
from helpers import COLOURS, cohort, invoke, noisy, only_row, save, write_table
from histozoo import InputError

PLUGIN = """
    import histozoo

    @histozoo.hookimpl
    def histozoo_backbones():
        return [histozoo.Backbone("{name}", function=lambda image: {body})]
"""


def plugin(name, body="image.mean(axis=(0, 1))"):
    return PLUGIN.format(name=name, body=body)


def accuracy(result, level="patch"):
    return result["scores"][level]["test"]["accuracy"]


@pytest.fixture
def slides(root):
    """Ten slides of six patches in a row. Each odd one has two green patches, which make it positive."""
    rows = []
    for slide in range(10):
        for x in range(6):
            label = "b" if slide % 2 and x in (2, 3) else "a"
            save(root / f"{slide}_{x}.png", noisy(COLOURS[label], len(rows)))
            rows.append([f"{slide}_{x}.png", label, f"A.{slide}.svs", ["normal", "Tumour"][slide % 2], x, 0])
    return pd.DataFrame(rows, columns=["path", "label", "slide", "slide_label", "x", "y"])


@pytest.mark.parametrize(
    "recipe",
    [
        {"backbone": "mean-colour:gain=2"},
        {"backbone": "tiny:width=6,pooling=max"},
        {
            "backbone": "mean-colour+colour",
            "transform": "invert+mirror",
            "strategy": "frozen:test_views=true",
        },
        {"backbone": "colour", "strategy": "centroids", "transform": "invert"},
        {"backbone": "tiny", "strategy": "gradient"},
        {"backbone": "mean-colour", "head": "forest:trees=5"},
        {"backbone": "mean-colour", "head": "select:k=1+ridge"},
        {"backbone": "mean-colour", "corrector": "sharpen"},
    ],
    ids=str,
)
def test_outside_plugins_run_end_to_end(toys, table, recipe):
    result, predictions = only_row(histozoo.run("classify", table, **recipe))
    assert accuracy(result) == 1
    assert ((predictions["p_a"] > 0.5) == (predictions["label"] == "a")).all()


def test_an_outside_suite_reads_its_own_layout_and_brings_its_recipes(toys, root):
    cohort(root)[["path", "label"]].to_csv(root / "mine.txt", sep=" ", header=False, index=False)
    board = histozoo.run("listed:name=mine.txt", root, baseline=False)
    assert board.to_pandas()[["backbone", "head", "n_test", "auc"]].to_numpy().tolist() == [
        ["mean-colour", "forest", 24, 1]
    ]
    assert "Ranked by AUC" in str(board)


def test_a_corrector_adds_a_class_that_is_scored_but_never_trained(toys, root, slides):
    slides.loc[slides["x"] == 0, "label"] = "epithelium"
    board = histozoo.run(
        "lined", write_table(root, slides), backbone="colour", corrector=["none", "sharpen+rim"]
    )
    with_rim, without = board.to_pandas().itertuples()
    assert (with_rim.corrector, with_rim.accuracy, without.accuracy) == (
        "sharpen+rim",
        1,
        pytest.approx(5 / 6),
    )
    assert "p_epithelium" not in board.predictions(without.row)
    predictions = board.predictions(with_rim.row)
    assert "p_epithelium" in predictions
    assert predictions["changed_by"].tolist() == [
        "rim: on the edge" if x == 0 else "" for x in predictions["x"]
    ]


def test_an_aggregator_is_fitted_on_slide_labels_alone(toys, root, slides):
    data = write_table(root, slides.drop(columns="label"))
    result, predictions = only_row(
        histozoo.run("classify", data, backbone="mean-colour", aggregator="bag", baseline=False)
    )
    assert (result["level"], accuracy(result, "slide"), len(predictions)) == ("slide", 1, 10)
    trained = [seen for seen in toys.SEEN if isinstance(seen, set)]
    tested = predictions.groupby("fold")["id"].agg(set)
    assert [len(own) for own in trained] == [8] * 5
    assert not any(own & held for own, held in zip(trained, tested, strict=True))
    with pytest.raises(InputError, match="slide labels only"):
        histozoo.run("classify", data, backbone="mean-colour", head="knn")


def test_an_aggregator_gets_unlabelled_patches_too(toys, root, slides):
    slides.loc[slides["x"] > 2, "label"] = ""
    board = histozoo.run("classify", write_table(root, slides), backbone="colour", aggregator="worst")
    result, predictions = only_row(board)
    assert toys.SEEN == [6] * 10
    assert result["scores"]["patch"]["test"]["n"] == 30
    assert list(predictions) == ["id", "split", "fold", "draw", "label", "predicted", "p_normal", "p_Tumour"]
    assert accuracy(result, "slide") == 1


def test_an_aggregator_is_refused_where_the_split_parts_slides(toys, root, slides):
    with pytest.raises(InputError, match="scores whole slides"):
        histozoo.run(
            "classify", write_table(root, slides), backbone="colour", aggregator="worst", split="random"
        )


def test_a_fitted_corrector_learns_from_out_of_fold_predictions(toys, root):
    """One neighbour is always right about what it trained on, and labels here are unrelated to the pixels."""
    table = cohort(root, per_class=30).assign(label=np.random.default_rng(0).permutation(["a", "b"] * 30))
    board = histozoo.run(
        "classify", write_table(root, table), backbone="colour", head="knn:k=1", corrector="sharpen"
    )
    tested = only_row(board)[1].groupby("fold")["id"].agg(set)
    for (predictions, labels), held in zip(toys.SEEN, tested, strict=True):
        assert set(predictions.table["id"]) == set(table["path"]) - held
        assert np.mean(predictions.probabilities.argmax(axis=1) == labels) < 0.8


def test_a_strategy_gets_validation_data_but_no_labels_of_what_it_predicts(toys, root):
    table = cohort(root).assign(split=lambda t: t["group"].map({"P0": "test", "P1": "val"}).fillna("train"))
    board = histozoo.run(
        "classify",
        write_table(root, table),
        backbone="colour",
        strategy="centroids",
        head=["knn", "logistic"],
    )
    result, _ = only_row(board)  # it takes no head, so the two recipes are one
    assert result["fits"][0]["strategy"] == {"validation": 4}
    assert [list(seen) for seen in toys.SEEN] == [["id", "group"]] * 2


def test_a_head_gets_what_it_asks_for_and_views_keep_their_fold(toys, root):
    data = write_table(root, cohort(root).assign(site=lambda table: "of " + table["group"]))
    only_row(histozoo.run("classify", data, backbone="colour+lbp", transform="mirror", head="curious"))
    given = toys.SEEN[0]
    assert given["columns"] == [slice(0, 48), slice(48, 340)]
    assert given["class_names"] == ("a", "b")
    assert len(given["X"]) == len(given["sites"]) == 2 * 4 * len(set(given["sites"]))
    assert len(given["inner_folds"]) == 3
    for fit, check in given["inner_folds"]:
        assert len(fit) + len(check) == len(given["X"])
        assert not set(given["sites"][fit]) & set(given["sites"][check])


def test_a_scikit_learn_search_gets_the_inner_folds(toys, table):
    only_row(histozoo.run("classify", table, backbone="colour", head="search"))
    assert len(toys.SEEN) == 5 * 3
    assert set(toys.SEEN) == {4, 8}  # whole patients of four patches


def test_no_estimator_outlives_its_fold(toys, table):
    only_row(histozoo.run("classify", table, backbone="colour", head="hoarder"))
    assert not hasattr(toys.hoarder(), "estimators_")


def test_a_plain_head_is_seeded(toys, table):
    first, second = (
        only_row(histozoo.run("classify", table, backbone="lbp", head="forest", out=out))[1] for out in "12"
    )
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"backbone": "resnet5O"}, "Did you mean 'resnet50'"),
        ({"backbone": "colour:bin=4"}, "Did you mean 'bins'"),
        ({"backbone": "resnet18:stages=first"}, "none of all"),
        ({"backbone": "./no/such/folder"}, "no such model folder"),
        ({"backbone": "lbp", "head": "logistc"}, "Did you mean 'logistic'"),
        ({"backbone": "lbp", "head": "logistic:C=-1"}, "C must be above 0"),
        ({"backbone": "lbp", "corrector": "rim"}, "needs slide, x"),
        ({"backbone": "lbp", "aggregator": "worst"}, "needs slide"),
        ({"backbone": "lbp", "strategy": "gradient"}, "needs a network"),
        ({"backbone": "lbp", "precision": "fp64"}, "no precision 'fp64'"),
    ],
)
def test_what_cannot_run_is_refused_while_planning(toys, table, tmp_path, recipe, message):
    with pytest.raises(InputError, match=message):
        histozoo.run("classify", table, **recipe)
    assert not (tmp_path / "histozoo-results").exists()


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import no_such_module", "no_such_module"),
        ("raise SystemExit(3)", "SystemExit"),
        ("def histozoo_heads(): return []", "no function marked"),
        (plugin("x").replace("_backbones", "_backbone"), "Did you mean 'histozoo_backbones'"),
        (plugin("x").replace("_backbones", "_heads"), "must return a list of histozoo.Head"),
        (plugin("x").replace("return [", "["), "must return a list"),
        (plugin("x").replace("return [", "return [1 / 0, "), "ZeroDivisionError"),
    ],
)
def test_a_broken_plugin_is_listed_and_harms_no_other(install, table, source, reason):
    for name, text in (("p1", plugin("one")), ("p2", source), ("p3", plugin("three"))):
        install(name, text)
    listing = json.loads(invoke("list", "--json").stdout)
    (problem,) = listing["problems"]
    assert "p2" in problem and reason in problem
    assert problem in invoke("list").stdout
    assert len(histozoo.run("classify", table, backbone=["one", "three"], baseline=False).results) == 2


def test_two_plugins_of_one_name_are_reported_and_can_be_told_apart(install, table):
    install("rival", plugin("lbp"))
    assert "lbp@histozoo or lbp@rival" in invoke("list").stdout
    with pytest.raises(InputError, match="2 plugins use the backbone name 'lbp'"):
        histozoo.run("classify", table, backbone="lbp")
    assert accuracy(only_row(histozoo.run("classify", table, backbone="lbp@rival"))[0]) == 1


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("[float('nan')]", "NaN or infinity for"),
        ("image[0, 0, 0] * [1]", "same number"),
    ],
)
def test_a_failed_row_leaves_the_others_saved(install, table, body, reason):
    install("bad", plugin("bad", body.replace("image[0, 0, 0]", "int(image[0, 0, 0])")))
    done = invoke("run", "classify", "--data", table, "-b", "bad", "-b", "colour", "--out", "out")
    assert done.exit_code == 1
    assert "bad / frozen / logistic" in done.stderr and reason in done.stderr
    assert pd.read_csv("out/leaderboard.csv")["backbone"].tolist() == ["colour"]


def test_editing_a_plugin_outdates_its_rows_and_features_but_a_comment_does_not(install, table):
    def accuracies(source):
        install("mine", source)
        return sorted(
            histozoo.run("classify", table, backbone="mine", baseline=False).to_pandas()["accuracy"]
        )

    assert accuracies(plugin("mine")) == [1]
    assert accuracies(plugin("mine") + "    # a remark\n") == [1]
    assert accuracies(plugin("mine", "[0.0]")) == [0.5, 1]
    assert "with other code or weights" in str(histozoo.leaderboard("histozoo-results"))


def test_editing_a_module_beside_a_plugin_outdates_it_too(install, table, tmp_path):
    for gain in (1, 0):
        (tmp_path / "site" / "my_gain.py").write_text(f"GAIN = {gain}")
        sys.modules.pop("my_gain", None)
        install("mine", "    import my_gain" + plugin("mine", "my_gain.GAIN * image.mean(axis=(0, 1))"))
        board = histozoo.run("classify", table, backbone="mine", baseline=False)
    assert board.to_pandas()["accuracy"].tolist() == [0.5, 1]  # the earlier code is last


def test_code_edited_after_its_import_does_not_run_under_the_new_digest(toys, table):
    time.sleep(0.02)  # file clocks are coarse
    Path(toys.__file__).write_text(Path(toys.__file__).read_text().replace("gain *", "0 *"))
    with pytest.raises(InputError, match="edited after it was imported"):
        histozoo.run("classify", table, backbone="mean-colour")
