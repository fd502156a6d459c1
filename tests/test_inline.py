"""Objects passed from Python in place of names, and suites in TOML files."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import histozoo
from helpers import invoke, only_row, python
from histozoo.harness.registry import load_plugins
from histozoo.harness.suite_file import open_suite

SCRIPT = """
import functools, sys, histozoo, numpy as np
SCALE = {scale}
@functools.cache
def helper():
    return {helped}
class Pool:
    def __call__(self, image):
        import beside
        print("computed")
        return beside.pool(image) * SCALE + helper() + len({{"a", "b", "c"}})  # {comment}
histozoo.run("classify", sys.argv[1], backbone=histozoo.Backbone("mine", function=Pool()), baseline=False)
"""


def test_editing_any_code_that_a_record_uses_outdates_its_features_and_nothing_else_does(table):
    def computes(pool="mean", **edits):
        Path("beside.py").write_text(f"def pool(image):\n    return image.{pool}((0, 1))\n")
        Path("script.py").write_text(SCRIPT.format(**{"scale": 1, "helped": 0, "comment": ""} | edits))
        done = python("-B", "script.py", table)
        assert not done.returncode, done.stderr
        return "computed" in done.stdout

    assert [computes(), computes(comment="new")] == [True, False]
    assert [computes(scale=2), computes(helped=1), computes("std")] == [True] * 3


def test_a_module_is_its_weights_and_its_code_and_is_left_as_it_was(table):
    import torch

    def features(module):
        (done,) = histozoo.embed(
            table, backbone=module, precision="fp32", out=f"out-{len(list(Path().iterdir()))}"
        )
        with h5py.File(done.file) as file:
            return file["features"][0], file["ids"][0].decode()

    class Pooled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.drop = torch.nn.Parameter(torch.ones(1)), torch.nn.Dropout()

        def forward(self, images):
            return self.drop(self.gain * images.mean((2, 3)))

    module = Pooled()
    first, name = features(module)
    pixels = np.asarray(Image.open(table.parent / name)) / 255
    assert first == pytest.approx(
        (pixels.mean((0, 1)) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225), abs=0.02
    )
    module.gain.data *= 2
    assert features(module)[0] == pytest.approx(2 * first, abs=1e-4)
    Pooled.forward = lambda self, images: -self.gain * images.mean((2, 3))
    assert features(module)[0] == pytest.approx(-2 * first, abs=1e-4)
    assert module.training


def test_training_reaches_neither_the_users_module_nor_the_saved_models_need_of_its_weights(table):
    import torch

    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1))
    record = histozoo.Backbone("mine", network=lambda: module, size_px=8, mean=(0.5,), std=(0.25,))
    before = module[0].weight.clone()
    model = histozoo.fit("classify", table, backbone=record, strategy="finetune:epochs=3,head_rate=0.1")
    assert torch.equal(module[0].weight, before)
    with pytest.raises(histozoo.InputError, match="Pass it as `plugin=`"):
        histozoo.predict(model, table)
    torch.nn.init.zeros_(module[0].weight)
    found = histozoo.predict(model, table, plugin=record).to_pandas()
    assert (found["predicted"] == found["id"].str[0]).all()


def test_a_timm_module_brings_its_preprocessing_and_loses_its_classifier(table):
    import timm

    module = timm.create_model("test_resnet")
    result, _ = only_row(histozoo.run("classify", table, backbone=module))
    assert result["backbones"][0]["size_px"] == module.pretrained_cfg["input_size"][-1] != 224
    assert f"{module.num_features} features" in str(histozoo.check_plugin("ResNet", plugin=module))


def test_functions_and_estimators_form_a_grid_and_a_saved_one_needs_no_plugin(table):
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import GridSearchCV

    forests = [RandomForestClassifier(3), RandomForestClassifier(5)]
    board = histozoo.run(
        "classify", table, backbone=lambda image: image.mean((0, 1)), head=forests, baseline=False
    )
    rows = board.to_pandas()
    assert sorted(rows["head"]) == ["RandomForestClassifier", "RandomForestClassifier-2"]
    assert (rows["accuracy"] == 1).all() and not hasattr(forests[0], "estimators_")
    model = histozoo.fit(
        "classify", table, backbone="colour", head=GridSearchCV(forests[0], {"max_depth": [1, 2]})
    )
    assert len(histozoo.predict(model, table).to_pandas()) == 24
    with pytest.raises(histozoo.InputError, match="is a backbone, and was given as a head"):
        histozoo.run("classify", table, backbone="colour", head=histozoo.Backbone("x", function=np.ravel))


SUITE = """
name = "our-lab"
data = 'table.csv'
group-from = '(P\\d)_'
metric = "auc"
notes = "From the archive."

[[recipes]]
backbone = "lbp"
head = { name = "knn", k = 3 }
"""


def test_a_suite_file_runs_from_anywhere_and_keeps_its_rows_when_it_grows(root, table):
    pd.read_csv(table).drop(columns="group").to_csv(table, index=False)
    (suite := root / "lab.toml").write_bytes(b"\xef\xbb\xbf" + SUITE.replace("\n", "\r\n").encode())
    result, predictions = only_row(histozoo.run(suite))
    assert (result["suite"], result["metric"], result["recipe"]["head"]) == ("our-lab", "auc", "knn:k=3")
    assert predictions["group"].nunique() == 6 and "From the archive." in result["notes"]

    suite.write_text(SUITE + '[[recipes]]\nbackbone = "dab-share"\n')
    assert len(histozoo.run(suite).results) == 3
    shutil.rmtree("histozoo-results")
    assert invoke(*result["command"].split()[1:-8], "--group-from", "(P\\d)_").exit_code == 0
    histozoo.leaderboard("histozoo-results", out="site")
    (page,) = Path("site").rglob(f"{result['row']}.html")
    assert "run lab.toml" in page.read_text() and str(root) not in page.read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('metrik = "auc"', "no key 'metrik'. Did you mean 'metric'"),
        ('metric = "f1"', "no metric 'f1'"),
        ("draws = 1.5", "draws should be a whole number"),
        ("fractions = [10, 100]", "fractions must lie above 0"),
        ("[tiling]\nmpp = 500", "mpp must be from"),
        ("[tiling]\nsize = 5", "no key 'tiling.size'"),
        ('[[recipes]]\nbackbones = "lbp"', "no part 'backbones'"),
        ('data = "C:\\Users\\me"', "single quotes"),
        ('data = "scores\\table.csv"', "single quotes"),
        ("[tiling]\nmpp = 0,5", "(at line 2, column 8): 'mpp = 0,5'"),
        ('[tiling]\nmpp = "0.5"', "tiling.mpp should be a number"),
        ('name = ""', "name is empty"),
        pytest.param("notes = " + "[" * 5000, "Recursion", id="nested without end"),
    ],
)
def test_a_faulty_suite_file_is_named_with_the_cause(text, message):
    Path("lab.toml").write_text(text)
    done = invoke("run", "lab.toml")
    assert done.exit_code == 2 and done.output.startswith("Error: lab.toml: ") and message in done.output


def test_a_suite_file_may_have_windows_paths_and_capitals(root):
    (root / "models/uni").mkdir(parents=True)
    (root / "lab.toml").write_text("Data = 'sets\\a.csv'\nMetric = 'AUC'\nrecipes = ['models\\uni']")
    suite, flags = open_suite(root / "lab.toml", load_plugins())
    assert (suite.record.metric, flags["data"]) == ("auc", str(root / "sets/a.csv"))
    assert suite.record.recipes[0].backbone == str(root / "models/uni")


def test_an_object_wins_over_a_plugin_of_its_name(table):
    own = histozoo.Backbone("lbp", function=lambda image: image.mean((0, 1)))
    result, _ = only_row(histozoo.run("classify", table, backbone=own, baseline=False))
    assert result["plugins"]["backbone"][0]["package"] == "python"


def test_paths_in_a_suites_recipes_count_from_its_folder(table, root):
    histozoo.embed(table, backbone="colour", out=root / "features")
    histozoo.embed(table, backbone="lbp", out="features")
    (root / "own.toml").write_text(f'data = "{table.name}"\nrecipes = [{{ backbone = "features" }}]')
    assert only_row(histozoo.run(root / "own.toml"))[0]["recipe"]["backbone"] == str(root / "features")


def test_annotations_may_name_what_is_never_imported(table):
    def shade(image: Picture, top: int = 255, other: Picture | None = None):  # noqa: F821
        return image.clip(0, top).mean((0, 1))

    board = histozoo.run("classify", table, backbone=shade, option="shade:top=200", baseline=False)
    assert only_row(board)[0]["plugins"]["backbone"][0]["options"] == {"top": 200}
