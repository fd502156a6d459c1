"""`fit`: what it saves predicts, elsewhere and later, as the recipe did in a run."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file, save_file

import histozoo
from helpers import COLOURS, cohort, invoke, noisy, python, save, write_table
from slide_helpers import SMALL, slide_cohort

STORED = Path(__file__).parent / "stored"
EXACT = {"precision": "fp32"}
HEADS = ["logistic", "late-fusion", "site-logistic", "linear-svm", "rbf-svm", "ecoc-svm", "cascade-svm"]
HEADS += ["ordinal", "knn", "l1-select+logistic", "pick-backbones+logistic"]
STRATEGIES = ["finetune", "last-stages", "lora", "head-only", "scratch"]
PREDICT_ALL = """
import sys, pathlib, histozoo
for model in sorted(pathlib.Path("moved").iterdir()):
    histozoo.predict(model, "new.csv", out=f"predicted/{model.name}")
print(sorted({"torch", "skops"} & set(sys.modules)))
"""


@pytest.fixture
def parted(root):
    """train.csv has the training part of both.csv, and new.csv its test part. No head is sure of all."""
    rng, rows = np.random.default_rng(0), []
    for at in range(66):
        colour = 128 + 0.3 * (np.array(COLOURS["abc"[at % 3]]) - 128) + rng.normal(0, 9, 3)
        path = save(root / f"{at:02}.png", noisy(colour, at))
        rows.append((path, at % 3, f"P{at // 6}", f"S{at // 6 % 2}", "train" if at < 54 else "test"))
    table = pd.DataFrame(rows, columns=["path", "label", "group", "site", "split"])
    table["path"] = [f"data/{path.name}" for path in table["path"]]
    table.to_csv("both.csv", index=False)
    table[:54].drop(columns="split").to_csv("train.csv", index=False)
    table[54:][["path"]].to_csv("new.csv", index=False)


def chances(table):
    return table.set_index("id").sort_index().filter(like="p_").pipe(lambda own: own.set_axis([*own.index]))


def assert_alike(found, expected, tolerance=2e-4):
    pd.testing.assert_frame_equal(chances(found), chances(expected), atol=tolerance, rtol=0)
    assert found.sort_values("id")["predicted"].tolist() == expected.sort_values("id")["predicted"].tolist()


def run_fit_and_move(recipes):
    """A run that trains on the same patches is the outside reference."""
    expected = {}
    for at, recipe in enumerate(recipes):
        board = histozoo.run(
            "classify", "both.csv", recipes=[recipe], baseline=False, out=f"run-{at}", **EXACT
        )
        assert not board.failures
        (row,) = [
            row
            for row, own in board.results.items()
            if len(own["recipe"].get("members", ())) == len(recipe.members)
        ]
        expected[f"{at:02}"] = board.predictions(row)
        histozoo.fit("classify", "train.csv", recipes=[recipe], out=f"models/{at:02}", **EXACT)
    shutil.move("models", "moved")
    return expected


def assert_each_predicts(expected):
    for name, table in expected.items():
        assert np.ptp(chances(table).to_numpy(), axis=0).min() > 0.02, name
        assert_alike(pd.read_csv(f"predicted/{name}/predictions.csv", dtype={"predicted": object}), table)


def test_the_tests_cover_every_built_in_strategy_and_head():
    listed = json.loads(invoke("list", "--json").output)
    names = {each["name"] for kind in ("heads", "strategies") for each in listed[kind]}
    assert names == {*"+".join(HEADS).split("+"), *STRATEGIES, "frozen", "vote"}


def test_every_head_and_a_vote_predict_in_a_new_process_as_in_a_run(parted):
    recipes = [histozoo.Recipe("colour+lbp", head=head) for head in HEADS]
    recipes.append(
        histozoo.Recipe(strategy="vote", members=[recipes[0], recipes[4], histozoo.Recipe("dab-share")])
    )
    recipes.append(histozoo.Recipe("colour", "stain-jitter+flips", "frozen:test_views=true"))
    recipes.append(histozoo.Recipe("colour", corrector="temperature"))
    expected = run_fit_and_move(recipes)
    done = python("-c", PREDICT_ALL, HISTOZOO_CACHE="another")
    assert done.stdout.strip() == "[]", done.stderr
    assert_each_predicts(expected)


def test_every_strategy_predicts_in_a_new_process_as_in_a_run(parted, tiny_resnet, tiny_vit):
    resnet, vit = (str(shutil.copytree(own, Path(own.name).absolute())) for own in (tiny_resnet, tiny_vit))
    short = ":epochs=2,batch=8,head_rate=0.05"
    recipes = [histozoo.Recipe(resnet, strategy=name + short) for name in STRATEGIES]
    recipes.append(histozoo.Recipe(f"{vit}+{resnet}", strategy=f"finetune{short},test_views=true,save=false"))
    recipes.append(histozoo.Recipe(f"{vit}:pooling=cls-mean"))
    expected = run_fit_and_move(recipes)
    for folder in (resnet, vit):
        shutil.rmtree(folder)
    done = python("-c", PREDICT_ALL, HISTOZOO_CACHE="another", HF_HUB_OFFLINE="1")
    assert not done.returncode, done.stderr
    for name, table in expected.items():
        found = pd.read_csv(f"predicted/{name}/predictions.csv")
        # Turning before the resizing, not after it, rounds some pixels the other way.
        pd.testing.assert_frame_equal(
            chances(found), chances(table), atol=5e-3 if name == "05" else 2e-4, rtol=0
        )
        assert np.ptp(chances(table).to_numpy(), axis=0).max() > 2e-3, name


def test_a_kernel_head_on_landmarks_is_saved_too(parted, monkeypatch):
    monkeypatch.setattr("histozoo_plugins.heads.kernel.MAX_EXACT_ROWS", 20)
    (expected,) = run_fit_and_move([histozoo.Recipe("colour", head="rbf-svm")]).values()
    assert_alike(histozoo.predict("moved/00", "new.csv").to_pandas(), expected)


def test_outside_plugins_are_saved_with_no_code_for_it(parted, toys):
    recipes = [
        histozoo.Recipe("mean-colour", "mirror", head="select+forest", corrector="sharpen"),
        histozoo.Recipe("tiny", head="ridge"),
        histozoo.Recipe("mean-colour", strategy="centroids"),
    ]
    for name, expected in run_fit_and_move(recipes).items():
        assert_alike(histozoo.predict(f"moved/{name}", "new.csv", out=name).to_pandas(), expected)
    for file in filter(Path.is_file, Path("moved").rglob("*")):
        assert file.suffix in (".json", ".md", ".safetensors", ".skops")
        if file.suffix == ".skops":
            assert {Path(name).suffix for name in zipfile.ZipFile(file).namelist()} <= {".json", ".npy"}


@pytest.mark.parametrize(
    "flags",
    [
        {"transform": "macenko", "corrector": "neighbours+temperature", "aggregator": "smoothed-max"},
        {"aggregator": "abmil:epochs=2"},
        {"aggregator": "mean-pool"},
    ],
)
def test_slides_are_cut_corrected_and_scored_as_in_a_run(root, flags):
    table = pd.read_csv(both := slide_cohort(root, (("train", 8), ("test", 2))))
    flags |= {"backbone": "colour", **SMALL, **EXACT}
    board = histozoo.run("classify", both, baseline=False, **flags)
    ((row, result),) = board.results.items()
    histozoo.fit(
        "classify", write_table(root, table[:8].drop(columns="split"), "train.csv"), out="model", **flags
    )
    found = histozoo.predict("model", write_table(root, table[8:][["path"]], "new.csv"))
    expected = pd.read_csv(board.folders[row] / "slide_predictions.csv")
    assert_alike(found.to_pandas("slide"), expected.astype({"id": object}))
    if result["recipe"]["corrector"]:
        assert_alike(found.to_pandas(), pd.read_csv(board.folders[row] / "predictions.csv"))


def test_a_stain_target_and_an_ontology_travel_with_the_model(root):
    table = cohort(root, classes="ab").replace({"label": {"a": "HE", "b": "LR"}})
    table = table.assign(slide=table["group"], x=16 * (table.index // 6), y=0)
    target = save(Path("target.png"), noisy((170, 90, 160), 0, 64))
    ontology = shutil.copy(
        Path(histozoo.__file__).parents[2] / "plugins/histozoo_plugins/correctors/cardiovascular.ttl", "o.ttl"
    )
    flags = {
        "transform": f"reinhard:target={target}",
        "corrector": f"ontology-epithelium:ontology={ontology},min_blocks=1",
    }
    histozoo.fit("classify", listed := write_table(root, table), backbone="colour", out="model", **flags)
    before = histozoo.predict("model", listed, out="before").to_pandas()
    target.unlink()
    Path(ontology).unlink()
    assert (before["predicted"] != before["uncorrected"]).any()
    assert before.equals(histozoo.predict("model", listed, out="after").to_pandas())
    loose = histozoo.predict("model", root / "a", out="loose")
    assert "Not corrected by ontology-epithelium" in loose.outcomes[0].note
    assert list(loose.to_pandas()) == list(before)


def test_a_result_folder_gives_its_best_recipe_and_its_score(parted):
    board = histozoo.run("classify", "both.csv", backbone=["lbp", "colour"], seed=3, out="board")
    best = board.to_pandas().iloc[0]
    done = invoke("fit", "board", "--out", "model")
    about = json.loads(Path("model/model.json").read_text())
    assert done.exit_code == 0 and (about["recipe"]["backbone"], about["seed"]) == ("colour", 3) == (
        best["backbone"],
        3,
    )
    assert about["data"]["n_samples"] == 66
    assert f"balanced acc. {best['balanced_accuracy']:.3f}" in Path("model/README.md").read_text()

    other = board.to_pandas().iloc[1]["row"]
    assert invoke("fit", f"board/results/{other}", "--data", "train.csv", "--out", "other").exit_code == 0
    about = json.loads(Path("other/model.json").read_text())
    assert (about["recipe"]["backbone"], about["evaluation"]) == ("lbp", None)  # the score was of other data
    Path("both.csv").unlink()
    assert "both.csv, which is not here. Give --data" in invoke("fit", "board", "--out", "third").output


def test_a_result_finds_its_data_from_elsewhere_and_takes_no_other(parted, monkeypatch):
    board = histozoo.run("classify", "both.csv", backbone="colour", out="board")
    assert histozoo.fit(board, out="of-board").about["evaluation"]
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert histozoo.fit("../board", out="found").about["data"]["n_samples"] == 66
    Path("both.csv").write_text(Path("../train.csv").read_text().replace("data/", "../data/"))
    assert "is not the data that row" in invoke("fit", "../board").output


def test_a_card_quotes_no_score_of_other_code_or_weights_and_fp32_is_kept(table, tiny_resnet):
    def shade(image):
        return image.mean((0, 1))

    histozoo.run("classify", table, backbone=shade, baseline=False, out="code")
    assert "needs the backbone shade. Pass it as `plugin=`" in invoke("fit", "code").output
    model = histozoo.fit("code", plugin=shade, out="same")
    assert model.about["evaluation"] and "the backbone shade" in Path("same/README.md").read_text()
    assert not histozoo.predict("same/model.json", table, plugin=shade).failures
    other = histozoo.Backbone("shade", function=lambda image: image.max((0, 1)))
    assert not histozoo.fit("code", plugin=other, out="other").about["evaluation"]

    file = shutil.copytree(tiny_resnet, Path("net")) / "model.safetensors"
    histozoo.run("classify", table, backbone="net", baseline=False, out="weights", **EXACT)
    save_file({name: 2 * each for name, each in load_file(file).items()}, file.with_name("new"))
    file.with_name("new").replace(file)
    about = histozoo.fit("weights", out="doubled").about
    assert (about["evaluation"], about["backbones"][0]["precision"]) == (None, "fp32")


def test_fit_replaces_nothing_and_takes_one_recipe(table):
    fit = ("fit", "classify", "--data", table, "-b", "colour")
    assert invoke(*fit, "--out", "model").exit_code == invoke(*fit, "--out", "model").exit_code == 0
    before = Path("model/model.json").read_bytes()
    assert "holds another model" in invoke(*fit, "--head", "knn", "--out", "model").output
    assert Path("model/model.json").read_bytes() == before
    assert "holds other files" in invoke(*fit, "--out", table.parent).output
    assert "these flags make 2" in invoke(*fit, "-b", "lbp", "--out", "two").output
    assert sorted(path.name for path in Path().iterdir()) == ["cache", "data", "model"]


def test_a_strategy_that_cannot_be_saved_is_refused_before_it_trains(table, toys):
    with pytest.raises(histozoo.InputError, match="needs an `export` method"):
        histozoo.fit("classify", table, backbone="tiny", strategy="gradient")


def test_a_model_refuses_a_backbone_that_now_gives_other_features(table):
    code = "import histozoo\n@histozoo.hookimpl\ndef histozoo_backbones():\n"
    code += "    return [histozoo.Backbone('mine', function=lambda image: image.{}((0, 1)))]"
    Path("mine.py").write_text(code.format("mean"))
    assert not python(
        "-B", "-m", "histozoo", "fit", "classify", "--data", table, "-b", "mine", "--plugin", "mine.py"
    ).returncode
    assert (
        "needs the backbone mine. Pass --plugin mine.py" in invoke("predict", "histozoo-model", table).output
    )
    Path("mine.py").write_text(code.format("std"))
    done = python("-m", "histozoo", "predict", "histozoo-model", table, "--plugin", "mine.py")
    assert done.returncode == 2 and "mine no longer gives the features" in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "from a later histozoo"),
        ("histozoo_plugins.strategies.frozen:Frozen", "pathlib:PurePosixPath", "of no plugin of its recipe"),
        ("frozen:Frozen", "frozen:histozoo.Recipe", "of no plugin of its recipe"),
        ('"arrays.safetensors"', '"../arrays.safetensors"', "outside its folder"),
        ('"arrays.safetensors": "', '"arrays.safetensors": "0', "arrays.safetensors has changed"),
        ('"parts"', "parts", "is damaged"),
    ],
)
def test_an_edited_model_is_refused_with_the_cause(table, old, new, message):
    about = histozoo.fit("classify", table, backbone="colour").folder / "model.json"
    about.write_text(about.read_text().replace(old, new))
    with pytest.raises(histozoo.InputError, match=message):
        histozoo.predict(about.parent, table)


@pytest.mark.parametrize("folder", sorted(STORED.glob("fitted-*/*/")), ids=lambda path: path.name)
def test_models_that_earlier_versions_saved_predict_as_they_did(folder):
    """Never regenerate these fixtures: they stand for what users have stored."""
    found = histozoo.predict(folder / "model", folder.parent / "slide.tif", **EXACT)
    for level, name in (("patch", "predictions.csv"), ("slide", "slide_predictions.csv")):
        expected = pd.read_csv(folder / name, keep_default_na=False).sort_values("id", ignore_index=True)
        pd.testing.assert_frame_equal(
            found.to_pandas(level)[list(expected)], expected, atol=1e-3, check_dtype=False
        )


def test_a_votes_card_quotes_no_score_once_a_members_code_has_changed(table):
    def shade(power):
        return histozoo.Backbone("shade", function=lambda image: image.mean((0, 1)) ** power)

    board = histozoo.run("classify", table, backbone=["colour", "lbp", shade(1)], strategy="vote")
    (vote,) = [
        board.folders[row] for row, own in board.results.items() if own["recipe"]["strategy"] == "vote"
    ]
    assert histozoo.fit(vote / "result.json", plugin=shade(1), out="same").about["evaluation"]
    assert histozoo.fit(vote, plugin=shade(2), out="other").about["evaluation"] is None
