"""Slides from end to end: the suite, its protocols, the in-domain start and the pictures."""

import json
import threading
from pathlib import Path

import numpy as np
import openslide
import pandas as pd
import pytest
import shapely
import torch
from PIL import Image

import histozoo
from helpers import invoke, only_row, split_cohort, write_table
from histozoo import InputError
from histozoo.scoring.paired import compare
from histozoo.training import loop
from histozoo_plugins.strategies.trained.gradcam import grad_cam
from histozoo_plugins.strategies.trained.model import Classifier
from histozoo_suites import node_phantom
from slide_helpers import LESION, damage, node, slide_cohort, write_tiff

OUT = Path("histozoo-results")
QUICK = ["finetune:epochs=1", "scratch:epochs=1"]


def run(data, **settings):
    return histozoo.run(
        "frozen-section",
        data,
        **{"patch_px": 32, "stride_px": 32, "fractions": 1, "baseline": False, **settings},
    )


@pytest.fixture
def slides(root):
    return slide_cohort(root, (("train", 8), ("val", 2), ("test", 4), ("external", 4)))


def test_a_slide_table_gives_patch_slide_and_external_scores_and_pictures(slides):
    words = ("--data", slides, "-b", "colour", "--patch-px", 32, "--stride-px", 32, "--fractions", "0.5,1")
    assert invoke("run", "frozen-section", *words, "--transform", "none").exit_code == 0
    board = histozoo.leaderboard(OUT)
    lines = board.to_pandas()
    assert lines[["train_groups", "n_test", "n_external", "n_patch"]].to_numpy().tolist() == [
        [8, 4, 4, 144],
        [4, 4, 4, 144],
    ]
    assert (lines[["auc", "external_auc", "patch_auc", "patch_sensitivity"]] == 1).all(axis=None)
    pictures = board.folders[lines["row"][0]] / "pictures"
    heat = np.asarray(Image.open(pictures / "slides" / "test0-1.tif.jpg"), float)  # twice the slide's size
    assert heat[224, 224].sum() > heat[400, 400].sum() + 100 and heat[128, 224, 1] > heat[128, 224, 0] + 100
    found = shapely.from_geojson((pictures / "slides" / "test0-1.tif.geojson").read_text())
    assert shapely.union_all(shapely.get_parts(found)).equals(shapely.box(*LESION))
    assert "tissue/train0-0.tif.jpg" in (OUT / "pictures.html").read_text()
    assert "<img" not in (OUT / "leaderboard.html").read_text()


def test_slides_without_a_split_are_each_tested_once_in_folds_that_the_seed_deals(root):
    table = write_table(root, pd.read_csv(slide_cohort(root, [("train", 10)])).drop(columns="split"))
    first, second = (only_row(run(table, backbone="colour", seed=seed, out=str(seed)))[1] for seed in (0, 1))
    assert first.groupby("fold")["label"].agg(sorted).tolist() == [["normal", "tumour"]] * 5
    assert set(first.groupby("fold")["id"].sum()) != set(second.groupby("fold")["id"].sum())


def test_the_first_recipe_of_a_board_is_the_reference_at_every_size_however_it_was_asked_for(root):
    slides = slide_cohort(root, [("train", 8), ("test", 6)])
    run(slides, backbone="lbp", transform="none")
    run(slides, backbone="colour", transform="none", fractions=(), train_groups=[4, 8])
    board = run(slides, backbone="lbp", transform="none", fractions=0.5)
    lines = board.to_pandas().set_index(["backbone", "train_groups"]).sort_index()
    assert lines["against"]["colour"].tolist() == lines["row"]["lbp"].tolist()
    assert "against lbp on as much data" in str(board)
    subsets = [[fit["trained_on"] for fit in board.results[row]["fits"]] for row in lines["row"][:, 4]]
    assert subsets[0] == subsets[1] and {len(each) for each in subsets[0]} == {4}


def test_the_colour_only_row_takes_the_runs_aggregator_and_is_no_reference(slides):
    board = run(slides, backbone="lbp", aggregator="top-k", baseline=True).to_pandas().set_index("backbone")
    assert board["aggregator"].to_dict() == {"lbp": "top-k", "colour": "top-k"}
    assert board.loc["lbp", "against"] == "" and board["table"].nunique() == 1


def test_a_cohort_with_no_outlines_still_gets_a_leaderboard(root, slides):
    table = write_table(root, pd.read_csv(slides).drop(columns="annotation"))
    board = run(table, backbone="colour")
    assert sorted(board.to_pandas()["aggregator"]) == ["abmil", "mean-pool"] and not board.failures
    assert len(list(OUT.glob("results/*/pictures/heat-maps.jpg"))) == 1  # of the attention
    with pytest.raises(InputError, match="slide labels only"):
        run(table, backbone="colour", aggregator="top-k")


def test_a_slide_on_both_sides_is_refused_and_a_damaged_area_is_left_out(root, slides):
    write_tiff(root / "test0-0.tif", node(0, 99), levels=[(64, 64)], compression="jpeg")
    damage(root / "test0-0.tif", 1, 1)
    board = run(slides, backbone="colour")
    result, _ = only_row(board)
    assert "damaged: 4 on test0-0.tif" in result["data"]["notes"][-1]
    assert not board.predictions(result["row"], "patch")["id"].str.contains("test0-0.tif@64,64").any()
    write_tiff(root / "test0-0.tif", node(0, [0, 0]), compression="lzw")
    with pytest.raises(InputError, match=r":\n  test0-0.tif \(test\) and train0-0.tif \(train\)$"):
        run(slides, backbone="colour")


@pytest.fixture
def trainings(monkeypatch):
    """How many examples each run of the trainer had."""
    counts = []
    monkeypatch.setattr(
        "histozoo.training.trainer.train", lambda *given: counts.append(given[4].count) or loop.train(*given)
    )
    return counts


def test_the_start_is_trained_once_and_rows_that_differ_in_their_aggregator_share_a_model(
    root, slides, tiny_resnet, trainings
):
    earlier = slide_cohort(root, (("train", 4), ("val", 2), ("test", 2)), seed=1, name="earlier.csv")
    settings = {
        "backbone": tiny_resnet,
        "strategy": ["finetune", "finetune:init=in-domain"],
        "option": QUICK[0],
    }
    settings |= {
        "aggregator": ["mean", "top-k"],
        "fractions": [0.25, 1],
        "draws": 1,
        "pretrain_data": earlier,
    }
    assert len(run(slides, **settings, dry_run=True).to_pandas()) == 9 and not OUT.exists()
    board = run(slides, **settings)
    assert not board.failures and len(board.results) == 8
    assert trainings == [4 * 36, *[8 * 36, 2 * 36] * 2]
    for row, result in board.results.items():
        assert ("start" in result["fits"][0]["training"][0]) == ("in-domain" in result["recipe"]["strategy"])
        assert (board.folders[row] / "models").exists() == (result["fraction"] == 1)
        assert (board.folders[row] / "pictures" / "grad-cam.jpg").exists()
    assert run(slides, **settings).results.keys() == board.results.keys() and len(trainings) == 5


def test_a_start_needs_data_that_the_run_does_not_test_on(root, slides, tiny_resnet, trainings):
    settings = {"backbone": tiny_resnet, "strategy": "finetune:init=in-domain"}
    with pytest.raises(InputError, match="needs --pretrain-data"):
        run(slides, **settings)
    with pytest.raises(InputError, match="No recipe of this run uses --pretrain-data"):
        run(slides, backbone="colour", pretrain_data=slides)
    with pytest.raises(InputError, match=r"holds test0-0.tif@.*tests on"):
        run(slides, **settings, pretrain_data=write_table(root, pd.read_csv(slides).drop(columns="split")))
    with pytest.raises(InputError, match=r"holds train0-0.tif@.*more than it says"):
        run(slides, **settings, pretrain_data=slides, fractions=0.5)
    table = pd.read_csv(slides).query("split != 'test' and split != 'external'")
    swapped = table.assign(split=table["split"].map({"train": "val", "val": "train"}))
    with pytest.raises(InputError, match=r"holds val0-0.tif@.*validates on"):
        run(slides, **settings, pretrain_data=write_table(root, swapped))
    assert not trainings


def test_a_row_says_when_its_start_has_seen_its_val_split(root, tiny_resnet):
    data = write_table(root, split_cohort(root, per_class=6))
    first = histozoo.run("classify", data, backbone=tiny_resnet, strategy=QUICK[0], baseline=False)
    (start,) = first.folders.values()
    strategy = f"{QUICK[0]},init={start}"
    second = histozoo.run(
        "classify", data, backbone=tiny_resnet, strategy=strategy, baseline=False, out="two"
    )
    assert ["seen some of the val split" in str(board) for board in (first, second)] == [False, True]


def test_folds_that_are_fitted_together_explain_the_first(table, monkeypatch):
    """The first fold waits until another is done."""
    monkeypatch.setattr("histozoo.engine.hardware.cores", lambda: 2)
    table = write_table(table.parent, pd.read_csv(table).eval("fold = group"))
    explained, overtaken = [], threading.Event()

    class Explains:
        def fit(self, training):
            (tested,) = {f"P{at}" for at in range(6)} - set(training.patches.table["group"])
            if tested == "P2":
                overtaken.set()
            assert tested != "P0" or overtaken.wait(30)

        def predict_proba(self, patches):
            return np.full((len(patches), 2), 0.5)

        def explain(self, patches, classes):
            explained.extend(patches.table["group"])
            return np.ones((len(patches), 2, 2))

    strategy = histozoo.Strategy("explains", Explains, concurrent=True)
    assert not histozoo.run("classify", table, backbone="colour", strategy=strategy).failures
    assert set(explained) == {"P0"}


def test_the_paper_protocol_follows_the_study_and_tests_against_the_in_domain_row(root, tiny_resnet):
    slides = slide_cohort(root, (("train", 4), ("val", 2), ("test", 8)))
    earlier = slide_cohort(root, (("train", 4), ("val", 2)), seed=1, name="earlier.csv")
    board = run(slides, protocol="paper", backbone=tiny_resnet, option=QUICK, pretrain_data=earlier)
    lines = board.to_pandas().assign(
        start=lambda table: table["strategy"].str.extract("^(scratch|.*in-domain|finetune)")
    )
    rows = lines.set_index("start")["row"]
    assert not board.failures and set(lines["against"]) == {"", rows["finetune:init=in-domain"]}
    (training,) = board.results[rows["finetune"]]["fits"][0]["training"]
    assert (training["optimiser"], training["rates"], training["n_examples"]) == (
        "sgd",
        [0.0005] * 2,
        18 + 22,
    )
    ours, theirs = (
        board.predictions(rows[name], "patch").query("split == 'test'")
        for name in ("scratch", "finetune:init=in-domain")
    )
    expected = compare(
        "hanley-mcneil",
        (ours["label"] == "tumour").to_numpy(),
        ours["p_tumour"].to_numpy(),
        theirs["p_tumour"].to_numpy(),
    )
    assert lines.set_index("start")["patch_p_value"]["scratch"] == pytest.approx(expected.p)
    assert "Hanley and McNeil" in str(board) and ".944" in str(board)


def test_the_rate_sweep_has_each_start_at_each_rate_and_one_start_to_train(root, tiny_resnet):
    slides = slide_cohort(root, (("train", 4), ("val", 2), ("test", 2)))
    earlier = slide_cohort(root, (("train", 4), ("val", 2)), seed=1, name="earlier.csv")
    forecast = run(slides, protocol="rate-sweep", backbone=tiny_resnet, pretrain_data=earlier, dry_run=True)
    rates = forecast.to_pandas()["strategy"].str.extract(r"[:,]rate=([^,]+)")[0].astype(float)
    assert rates[1:].value_counts().to_dict() == dict.fromkeys([5e-2, 5e-3, 5e-4, 5e-5, 5e-6], 3)


@pytest.mark.parametrize(("p", "mark"), [(0.06, ""), (0.04, "*"), (0.0004, "**")])
def test_the_papers_marks(p, mark):
    from histozoo.report.significance import Tested as Row

    assert Row("other", {("slide", "test"): p}).mark(("slide", "test")) == mark


def test_grad_cam_of_a_pooled_map_is_its_class_activation_map(toys):
    """With a linear layer on the mean, the two are equal."""

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = torch.nn.Conv2d(3, 5, 2, 2)
            self.preprocessing = {"size_px": 8}
            self.mean = torch.zeros(1)

        def forward(self, pixels):
            return self.model(pixels.permute(0, 3, 1, 2).float()).mean(dim=(2, 3))

    torch.manual_seed(0)
    model, pixels = Classifier([network := Network()], 2, 0), torch.randint(256, (1, 8, 8, 3))
    torch.nn.init.normal_(model.head.weight)
    maps = network.model(pixels.permute(0, 3, 1, 2).float())[0]
    expected = torch.einsum("c,chw->hw", model.head.weight[1] - model.head.weight[0], maps).relu().detach()
    assert grad_cam(model, [pixels], 1) == pytest.approx((expected / expected.max()).numpy(), abs=1e-5)


@pytest.mark.parametrize("strategy", ["finetune", "last-stages", "head-only"])
def test_a_transformer_gets_grad_cam_too(table, tiny_vit, strategy):
    board = histozoo.run("classify", table, backbone=tiny_vit, strategy=f"{strategy}:epochs=1")
    assert (board.folders[only_row(board)[0]["row"]] / "pictures" / "grad-cam.jpg").exists()


def test_the_phantom_is_pyramids_with_qupath_outlines_and_an_external_site(root):
    splits = [(split, 2, site, side) for split, _, site, side in node_phantom.COHORT]
    path = node_phantom.draw_cohort(root, splits)
    table = pd.read_csv(path).set_index("split")
    inside, outside = (
        openslide.OpenSlide(root / table["path"][split].iloc[0]) for split in ("test", "external")
    )
    assert [float(each.properties["openslide.mpp-x"]) for each in (inside, outside)] == [0.25, 0.5]
    assert min(inside.level_count, outside.level_count) > 1
    assert shapely.from_geojson((root / table["annotation"].dropna().iloc[0]).read_text()).area > 0
    result, _ = only_row(histozoo.run("frozen-section", path, backbone="lbp", fractions=1))
    assert (
        result["scores"]["patch"]["test"]["auc"] > 0.6
        and json.dumps(result["data"]["tiling"]["mpp"]) == "0.5"
    )
