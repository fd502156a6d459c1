"""The GLUT-1 suite, protocols, --option and --dry-run."""

import shlex
from pathlib import Path

import pandas as pd
import pytest
import torch

import histozoo
from helpers import invoke, write_table
from histozoo import InputError
from histozoo.api.recipe import parse
from histozoo.harness.grid import grid
from histozoo.harness.registry import load_plugins
from histozoo.harness.resolve import find_one
from histozoo_suites.ihc_phantom import draw_cohort


@pytest.fixture(scope="module")
def phantom(tmp_path_factory):
    """180 images from 45 cores of 15 patients."""
    return draw_cohort(tmp_path_factory.mktemp("phantom"), n_patients=15)


def rows_of(board):
    return {str(histozoo.Recipe(**each["recipe"])): each for each in board.results.values()}


def test_the_paper_protocol_has_the_studys_thirteen_rows_and_the_baseline():
    registry = load_plugins()
    paper = find_one(registry, histozoo.Suite, "glut1").record.protocols["paper"]
    recipes = grid(paper, [], {}, [], registry)
    six = ["alexnet", "vgg16", "googlenet", "resnet50", "densenet201", "shufflenet-v2"]
    expected = [(name, *method) for method in (("finetune", ""), ("frozen", "ecoc-svm")) for name in six]
    expected += [("densenet201+resnet50+googlenet", "frozen", "l1-select+ecoc-svm")]
    expected += [("dab-share", "frozen", "ordinal")]
    assert [(each.backbone, each.strategy.partition(":")[0], each.head) for each in recipes] == expected


def test_a_named_strategy_keeps_the_studys_schedule_but_for_what_is_typed():
    registry = load_plugins()
    paper = find_one(registry, histozoo.Suite, "glut1").record.protocols["paper"]
    flags = {"backbone": ["vgg16"], "strategy": ["head-only:epochs=2"]}
    (step,) = parse(grid(paper, [], flags, ["head-only:batch=64,epochs=5"], registry)[0].strategy)
    assert [step.options[key] for key in ("epochs", "batch", "optimiser")] == ["2", "64", "sgd"]


def test_published_figures_may_be_numbers():
    assert histozoo.Published("A 2020", ["a", 2], [["x", 0.9], ["y", None]]).rows == [["x", "0.9"], ["y", ""]]


def test_the_paper_protocol_runs_as_stated_and_each_rows_command_makes_it_again(phantom, tiny_resnet):
    board = histozoo.run("glut1", phantom, protocol="paper", backbone=tiny_resnet, option="finetune:epochs=1")
    assert not board.failures and len(board.results) == 4  # with dab-share and colour
    (tuned,) = (each for each in board.results.values() if "training" in each["fits"][0])
    (record,) = tuned["fits"][0]["training"]
    assert (record["n_examples"], record["n_validation"], record["batch"]) == (6 * 144, 0, 128)
    assert (record["optimiser"], record["rates"]) == ("sgd", [1e-4, 20 * 1e-4])
    counts = board.predictions(tuned["row"])["label"].value_counts()
    assert counts.sum() == 36 and set(counts) == {7, 8}

    for result in board.results.values():
        assert invoke(*shlex.split(result["command"])[1:]).exit_code == 0
    assert histozoo.leaderboard("histozoo-results").results == board.results
    page, text = (Path(f"histozoo-results/leaderboard.{kind}").read_text() for kind in ("html", "md"))
    for shown in (page, text):
        assert "paper protocol" in shown and "weak points" in shown and "98.86" in shown
    curves = Path(f"histozoo-results/rows/{tuned['row']}.html").read_text().partition("How it ran")[2]
    assert curves.count("<polyline") == 2  # loss and accuracy, with no validation


@pytest.mark.parametrize(("kept", "unit"), [(["patient", "core"], "patient"), (["core"], "core")])
def test_the_default_splits_by_patient_or_else_by_core(phantom, kept, unit):
    table = pd.read_csv(phantom)
    her2 = table["score"].map({0: "0", 1: "1+", 2: "2+", 3: "3+", 4: "3+"})
    data = write_table(phantom.parent, table[["path", *kept]].assign(**{"HER2 score": her2}), f"{unit}.csv")
    board = histozoo.run("glut1", data, backbone="colour")
    assert set(rows_of(board)) == {"colour / frozen / logistic", "dab-share / frozen / ordinal"}
    result = rows_of(board)["dab-share / frozen / ordinal"]
    predictions = board.predictions(result["row"]).merge(table, left_on="id", right_on="path")
    assert predictions.groupby(unit)["fold"].nunique().max() == 1
    assert predictions["group"].nunique() == table[unit].nunique()
    assert (
        0.75 < result["scores"]["patch"]["test"]["kappa"] < 0.99
    )  # it tells, and the phantom is not trivial
    assert "Scale: 0 < 1+ < 2+ < 3+." in str(board)
    assert {"kappa", "mae"} < set(board.to_pandas())


def test_a_row_without_weights_says_so_and_the_others_finish(phantom, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    ran = invoke("run", "glut1", "--data", phantom, "--protocol", "paper", "-b", "shufflenet-v2")
    assert ran.exit_code == 1 and "dab-share" in ran.stdout
    assert ran.stderr.count("write shufflenet-v2:weights=FILE") == 2
    assert Path("histozoo-results/leaderboard.html").read_text().count("shufflenet-v2:weights=FILE") == 2


def test_an_option_reaches_its_plugin_inside_chains_and_defaults(table):
    options = ["colour:bins=4", "logistic:C=2"]
    board = histozoo.run("classify", table, backbone=["lbp+colour", "colour:bins=8"], option=options)
    assert set(rows_of(board)) == {
        f"{name} / frozen / logistic:C=2" for name in ("lbp+colour:bins=4", "colour:bins=8")
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"option": "color:bins=4"}, "no recipe of this run uses 'color'. Did you mean 'colour'"),
        ({"option": "epochs=1"}, "takes name:key=value"),
        ({"protocol": "paper"}, "classify has no protocol 'paper'"),
        ({"head": "l1-select", "dry_run": True}, r"as in l1-select\+logistic"),
        ({"head": "ordinal+logistic", "dry_run": True}, "cannot go in front"),
        ({"strategy": "finetune"}, "needs a network"),
        ({"backbone": "resnet18", "strategy": "finetune:epochs=0"}, "epochs must lie between"),
        ({"backbone": "resnet18", "strategy": "scratch:init=."}, "starts from random weights"),
    ],
)
def test_what_cannot_run_is_refused(table, arguments, message):
    with pytest.raises(InputError, match=message):
        histozoo.run("classify", table, **{"backbone": "colour", **arguments})


def test_a_dry_run_counts_the_work_and_does_none(table, tiny_resnet, tmp_path, monkeypatch):
    recipes = [histozoo.Recipe("colour", head=head) for head in ("knn", "logistic")]
    recipes += [histozoo.Recipe(str(tiny_resnet), strategy=f"finetune:epochs={n}") for n in (1, 1000)]
    ticks = iter(range(10**6))
    with monkeypatch.context() as patch:  # every timed call takes a second
        clock = type("Clock", (), {"perf_counter": lambda: next(ticks)})
        patch.setattr("histozoo.training.rehearsal.time", clock)
        patch.setattr(torch.optim.AdamW, "step", None)
        forecast = histozoo.run("classify", table, recipes=recipes, dry_run=True, device="cpu")
    assert not (tmp_path / "histozoo-results").exists() and not forecast.failures
    costs = forecast.to_pandas()
    assert costs["epochs"].tolist()[2:] == [1, 1000] and "4 rows to run" in str(forecast)
    assert costs["bytes"][0] - costs["bytes"][1] == 24 * 48 * 4  # the features are charged once
    # Each of 24 patches is trained on or checked in four folds and tested in one, at 8 a second.
    assert costs["seconds"].tolist()[2:] == pytest.approx([24 * 5 / 8, 24 * 4001 / 8])

    board = histozoo.run("classify", table, recipes=recipes[:3], device="cpu")
    written = sum(file.stat().st_size for file in board.folders[costs["row"][2]].rglob("*.*"))
    assert costs["bytes"][2] == pytest.approx(written, rel=0.05)
    again = histozoo.run("classify", table, recipes=recipes, dry_run=True, device="cpu")
    assert again.to_pandas()["finished"].tolist() == [True, True, True, False]
