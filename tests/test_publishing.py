"""Merging anyone's results, telling rows apart, and the site."""

import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import histozoo
from helpers import cohort, invoke, noisy, only_row, save, write_table
from histozoo import InputError
from histozoo.report.standing import overlap
from histozoo.report.tradeoff import pareto

OUT = Path("histozoo-results")
NAMES = {"a": "=1+1", "b": "<b>x</b>", "c": "a_b|c"}


@pytest.fixture
def board(table):
    """Colour tells the classes apart, and texture cannot."""
    return histozoo.run("classify", table, backbone=["lbp", "colour:bins=4", "colour:bins=8"])


def folder_of(board, backbone):
    return board.folders[board.to_pandas().set_index("backbone").loc[backbone, "row"]]


def test_every_board_has_a_colour_only_row(table):
    assert histozoo.run("classify", table, backbone="lbp").to_pandas()["backbone"].tolist() == [
        "colour",
        "lbp",
    ]
    assert len(histozoo.run("classify", table, backbone="lbp", baseline=False, out="bare").results) == 1
    assert len(histozoo.run("classify", table, backbone="colour", head="knn", out="own").results) == 1


def test_rows_that_cannot_be_told_from_the_best_are_marked(root):
    table = cohort(root, per_class=60).assign(group=np.arange(120) % 20)
    board = histozoo.run(
        "classify", write_table(root, table), backbone=["lbp", "colour:bins=4", "colour:bins=8"]
    )
    lines = board.to_pandas()
    assert lines["tied_with_best"].tolist() == [True, True, False]
    assert "worse" in str(board) and "leaving out each of 20 groups" in str(board)
    for name in ("accuracy", "balanced_accuracy", "macro_f1", "auc"):
        assert (lines[f"{name}_low"] < lines[name]).all() and (lines[name] <= lines[f"{name}_high"]).all()


def test_compare_is_a_paired_test_over_groups(board):
    first, second = (folder_of(board, name) for name in ("colour:bins=4", "lbp"))
    hits = [board.predictions(own.name).eval("hit = label == predicted") for own in (first, second)]
    for folds in ([], ["0", "1", "2"]):
        kept = [own[own["fold"].isin(folds)] if folds else own for own in hits]
        expected = stats.ttest_rel(*(own.groupby("group")["hit"].mean() for own in kept))
        line = histozoo.compare(first, second, folds).to_pandas().set_index("score").loc["accuracy"]
        assert [line["p"], line["low"]] == pytest.approx(
            [expected.pvalue, expected.confidence_interval().low]
        )
    assert (
        "By balanced acc. on the test data, B is better."
        in invoke("compare", second, first / "result.json").output
    )
    assert "no row's folder" in invoke("compare", first, OUT).output


def test_rows_of_another_split_are_not_compared_but_the_leak_is_told(board, table):
    both = histozoo.run("classify", table, backbone="lbp", split="random", baseline=False)
    (leaky,) = both.results.keys() - board.results.keys()
    with pytest.raises(InputError, match="no test pairs them"):
        histozoo.compare(both.folders[leaky], folder_of(board, "lbp"))
    scores = both.to_pandas().query("backbone == 'lbp'")["balanced_accuracy"].tolist()
    assert "table.csv, leaky split" in str(both) and f"goes from {scores[1]:.3f} to {scores[0]:.3f}" in str(
        both
    )


def test_each_site_is_scored_and_the_worst_is_named(root):
    table = cohort(root, per_class=24)
    table["site"] = np.where(table["group"] == "P0", "away", "home")
    table.loc[table["site"] == "away", "label"] = list("ab") * 4
    board = histozoo.run("classify", write_table(root, table), backbone="colour")
    line, own = board.to_pandas().iloc[0], only_row(board)[1].query("site == 'away'")
    assert (line["worst_site"], line["worst_site_score"]) == (
        "away",
        np.mean(own["label"] == own["predicted"]),
    )
    assert "balanced acc. by site" in str(board)


def edit_result(folder, change):
    result = json.loads((folder / "result.json").read_text())
    change(result)
    (folder / "result.json").write_text(json.dumps(result))


def edit_predictions(folder, change):
    change(pd.read_csv(folder / "predictions.csv")).to_csv(folder / "predictions.csv", index=False)


@pytest.mark.parametrize(
    ("edit", "change", "message"),
    [
        (
            edit_result,
            lambda own: own["scores"]["patch"]["test"].update(auc=0.99),
            "gives patch test auc as 0.99",
        ),
        (edit_result, lambda own: own.update(seconds=None), "result.json is damaged"),
        (edit_result, lambda own: own.update(row="../x"), "row id is no plain word"),
        (edit_predictions, lambda own: own.assign(predicted=own["label"]), "but predictions.csv gives 1.0"),
        (edit_predictions, lambda own: own[own["label"] == own["predicted"]], "gives patch test n as 24"),
        (edit_predictions, lambda own: pd.concat([own, own[:1]]), "once in each draw"),
        (edit_predictions, lambda own: own.assign(p_a=2), "do not sum to 1"),
        (edit_predictions, lambda own: own.drop(columns="predicted"), "predictions.csv is damaged"),
        (edit_predictions, lambda own: own.assign(group=range(24)), "their samples, labels or groups differ"),
        (lambda folder, _: (folder / "predictions.csv").unlink(), None, "predictions.csv is missing"),
    ],
)
def test_a_result_that_its_predictions_do_not_bear_out_is_refused(board, edit, change, message):
    edit(folder := folder_of(board, "lbp"), change)
    outcome = invoke("leaderboard", OUT, "--out", "site")
    assert outcome.exit_code == 2 and message in outcome.output and folder.name in outcome.output
    assert not Path("site").exists()


def test_predictions_that_were_sorted_and_saved_again_still_count(board):
    expected = board.to_pandas()
    edit_predictions(folder_of(board, "lbp"), lambda own: own.sort_values("p_a"))
    pd.testing.assert_frame_equal(histozoo.leaderboard(OUT).to_pandas(), expected)


def test_only_recipes_that_ran_every_task_get_a_mean_rank(board, root):
    other = write_table(root, cohort(root, classes="bc"), "other.csv")
    histozoo.run("classify", other, backbone=["lbp", "colour:bins=4"], out="other")
    merged = histozoo.leaderboard(OUT, "other")
    ranks = merged.to_pandas().groupby("backbone")["mean_rank"].first()
    assert ranks.dropna().to_dict() == {"colour:bins=4": 1, "lbp": 2}
    assert "1 recipe lacked one" in str(merged)


@pytest.mark.parametrize(
    ("pretraining", "origins", "expected"),
    [
        (None, [], "unseen"),
        (["ImageNet-1k"], [], "unseen"),
        ([], ["PCam"], "unknown"),
        (["TCGA"], [], "unknown"),
        (["TCGA", "PAIP"], ["tcga-coad"], "seen"),
        (["CAMELYON16"], ["PatchCamelyon"], "seen"),
        (["TCGA"], ["PCam"], "unseen"),
    ],
)
def test_overlap_with_pretraining_data(pretraining, origins, expected):
    backbone = {} if pretraining is None else {"weights": "0f", "pretraining": pretraining}
    assert overlap({"backbones": [{}, backbone], "data": {"synthetic": False}}, origins) == expected


def test_a_start_from_an_earlier_model_is_of_unknown_overlap():
    result = {"backbones": [{"weights": "0f", "pretraining": ["ImageNet-1k"]}], "data": {"synthetic": False}}
    assert overlap(result | {"fits": [{"training": [{"start": {}}]}]}, []) == "unknown"


def test_a_backbone_that_saw_the_data_is_marked_on_the_board(install, table):
    source = "lambda: [histozoo.Backbone('seer', function=lambda image: image[0, 0], pretraining='TCGA')]"
    install("seer", f"import histozoo\nhistozoo_backbones = histozoo.hookimpl({source})")
    histozoo.run("classify", table, backbone="seer")
    board = histozoo.run("classify", table, backbone="seer", data_origin="TCGA-BRCA")
    assert board.to_pandas().set_index("backbone")["pretraining_overlap"].to_dict() == {
        "seer": "seen",
        "colour": "unseen",
    }
    assert "which flatters it: seer." in str(board)


def test_the_pareto_front():
    assert pareto([(5, 0.9), (1, 0.6), (2, 0.6), (1, 0.5), (9, 0.8), (3, 0.7)]) == [1, 5, 0]


def test_a_published_site_holds_no_pixels_or_paths_unless_asked(table, tiny_resnet, tmp_path):
    muddled = write_table(table.parent, pd.read_csv(table).assign(label=["a", "b"] * 12))
    board = histozoo.run(
        "classify", muddled, backbone=str(tiny_resnet), strategy="head-only:epochs=1,save=false"
    )
    assert all("mistakes.jpg" in path.read_text() for path in OUT.glob("rows/*.html"))

    def files(*flags):
        assert invoke("leaderboard", OUT, "--out", "site", *flags).exit_code == 0
        return {path: path.read_bytes() for path in Path("site").rglob("*") if path.is_file()}

    asked, plain = files("--with-pictures", "--with-paths"), files()
    for path in (muddled, tiny_resnet):
        assert any(os.fsencode(path) in text for text in asked.values())
    assert sum(path.name == "mistakes.jpg" for path in asked) == len(board.results)
    assert {path.suffix for path in plain} == {".html", ".csv", ".md", ".tex", ".svg"}
    assert not [
        path for path, text in plain.items() if os.fsencode(tmp_path.parent) in text or b".jpg" in text
    ]
    assert b"--data table.csv" in plain[Path(f"site/rows/{next(iter(board.results))}.html")]


def test_a_site_tells_like_named_files_apart_and_names_no_sample(install, root, table, tmp_path):
    install(
        "tint",
        """
        import histozoo, pathlib
        def tint(image, target: pathlib.Path):
            return image
        histozoo_transforms = histozoo.hookimpl(lambda: [histozoo.Transform("tint", tint)])
        """,
    )
    for name, shade in (("one", 60), ("twó", 90)):
        save(tmp_path / name / "target.png", noisy((200, shade, 160), 0))
    frame = pd.read_csv(table)
    shutil.copy(root / frame["path"][0], root / "secret.png")
    data = write_table(root, pd.concat([frame, frame[:1].assign(path="secret.png", label="b")]))
    transforms = [f"tint:target={tmp_path / name / 'target.png'}" for name in ("one", "twó")]
    local = histozoo.run(
        "classify", data, backbone="colour", transform=transforms, strategy="vote", group_from=r"P\d|sec"
    )
    assert "secret.png" in str(local)
    (mine := tmp_path / "site/results/exp1/pictures/mine.png").parent.mkdir(parents=True)
    mine.touch(), (tmp_path / "site/index.html").write_text("mine")
    shown = histozoo.leaderboard([OUT], out="site").to_pandas()
    assert set(shown["transform"]) == {"", "tint:target=target.png#1", "tint:target=target.png#2"}
    text = "".join(path.read_text() for path in Path("site").rglob("*.html"))
    assert not any(word in text for word in ("secret", tmp_path.name, "P0_0"))
    assert mine.exists() and Path("site/index.html").read_text() == "mine"


def test_of_two_results_with_one_id_the_first_counts_and_the_other_is_named(board, caplog):
    shutil.copytree(OUT, "theirs")
    edit_result(
        Path("theirs/results") / folder_of(board, "lbp").name, lambda own: own["recipe"].update(backbone="x")
    )
    assert "lbp" in histozoo.leaderboard(OUT, "theirs").to_pandas()["backbone"].tolist()
    assert caplog.text.count("is left out") == 1


def test_a_leaky_split_cannot_pass_for_a_sound_one(table):
    (folder,) = histozoo.run("classify", table, backbone="colour", split="random").folders.values()
    edit_result(folder, lambda own: own["split"].update(description="5 folds; 6 groups, each kept whole"))
    with pytest.raises(InputError, match="keeps groups whole, but"):
        histozoo.leaderboard(OUT)


def test_a_deleted_row_loses_its_page_and_other_files_stay(board):
    (OUT / "rows/notes.html").write_text("mine")
    shutil.rmtree(folder := folder_of(board, "lbp"))
    histozoo.leaderboard(OUT, out=OUT)
    assert {path.stem for path in OUT.glob("rows/*")} == {"notes", *board.results} - {folder.name}


@pytest.fixture
def site(root, install):
    """Odd names for classes, sites, the data and backbones."""
    makers = {"<b>x</b>": "0, 0", "'=1+1'": "1, 1", "a_b|c": "2, 2, :1"}
    records = [
        f"histozoo.Backbone({name.strip(chr(39))!r}, function=lambda image: image[{at}])"
        for name, at in makers.items()
    ]
    install("odd", f"import histozoo\nhistozoo_backbones = histozoo.hookimpl(lambda: [{', '.join(records)}])")
    table = cohort(root, classes="abc").replace({"label": NAMES}).assign(site=list(NAMES.values()) * 12)
    histozoo.run("classify", write_table(root, table, "<i>50%_&.csv"), backbone=[*makers, "lbp"])
    return histozoo.leaderboard(OUT, out="site").page.parent.absolute()


def test_names_stay_text_in_every_table_format(site):
    assert {"<b>x</b>", "a_b|c", "''=1+1'"} < set(pd.read_csv(site / "leaderboard.csv")["backbone"])
    cells = {cell.strip() for cell in (site / "leaderboard.md").read_text().split(" | ")}
    assert {r"\<b\>x\</b\>", "=1+1", r"a\_b\|c"} < cells
    paper = (site / "leaderboard.tex").read_text()
    for text in (
        r"\textless{}b\textgreater{}x\textless{}/b\textgreater{}",
        r"a\_b\textbar{}c",
        r"50\%\_\&",
        r"\toprule",
    ):
        assert text in paper
    for figure in site.glob("figures/*-scores.svg"):
        assert {"<b>x</b>", "a_b|c"} < {each.text for each in ElementTree.parse(figure).iter()}
    assert len([ElementTree.parse(figure) for figure in site.glob("figures/*")]) == 3


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.parametrize("width", [1280, 375])
def test_the_site_in_a_browser(site, width):
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        faults = []
        fetched = []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((site / "index.html").as_uri())

        def column(at):
            return page.locator(f".board tbody tr:visible td:nth-child({at})").all_text_contents()

        assert set(column(2)) == {"<b>x</b>", "'=1+1'", "a_b|c", "lbp", "colour"}
        page.get_by_role("button", name="balanced acc.").click()
        assert column(2)[0] == "lbp"
        page.get_by_role("button", name="balanced acc.").click()
        assert column(2)[-1] == "lbp"
        assert page.locator(".interval i:visible").count() == 5
        page.get_by_role("searchbox").fill("<B>")
        assert column(2) == ["<b>x</b>"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width

        page.locator(".board tbody tr:visible a").first.click()
        assert "--backbone '<b>x</b>'" in page.locator("pre").text_content()
        assert set(NAMES.values()) <= set(page.locator("th").all_text_contents())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert (page.locator("b").count(), faults) == (0, [])
        assert all(address.startswith(site.as_uri()) for address in fetched)
