from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

import histozoo
from helpers import cohort, invoke, noisy, only_row, write_table
from histozoo.harness.registry import load_plugins
from histozoo.harness.resolve import resolve, with_defaults
from histozoo_plugins import heads
from histozoo_plugins.presets import histozoo_presets
from histozoo_plugins.transforms.geometry import two_views

PRESETS = {preset.name: preset.recipe for preset in histozoo_presets()}


@pytest.fixture
def mine(install):
    install(
        "mine",
        """
        import histozoo

        @histozoo.hookimpl
        def histozoo_presets():
            return [histozoo.Preset("mine", histozoo.Recipe("colour:bins=4", head="knn"))]
        """,
    )


def planted(seed, n, agreement):
    """Classes lie 2 apart, so the best accuracy is 0.84. Two sites lie 8.5 apart, in other features."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    sites = np.where(rng.random(n) < agreement, y, 1 - y)
    X = rng.normal(size=(n, 20))
    X[:, :4] += y[:, None]
    X[:, 4:12] += 3 * sites[:, None]
    return X, y, np.array(["north", "south"], object)[sites]


def test_two_views_are_the_patch_and_its_quarter_turn():
    image = noisy((128, 128, 128), 0)[:10]
    first, second = two_views(image)
    assert np.array_equal(first, image)
    assert np.array_equal(second, Image.fromarray(image).transpose(Image.Transpose.ROTATE_90))


def test_late_fusion_is_the_mean_of_scikit_learns_models():
    X, y = make_classification(200, 20, n_informative=8, n_classes=3, weights=[0.6, 0.2], random_state=0)
    X, columns = StandardScaler().fit_transform(X), [slice(0, 4), slice(4, 20)]
    model = LogisticRegression(alpha=1 / 0.3, class_weight="balanced", tol=1e-9)
    expected = np.mean([model.fit(X[:, own], y).predict_proba(X[:, own]) for own in columns], axis=0)
    assert heads.late_fusion(0.3).fit(X, y, columns=columns).predict_proba(X) == pytest.approx(
        expected, abs=3e-3
    )


def test_a_wide_backbone_of_noise_does_not_drown_a_narrow_one():
    rng, y = np.random.default_rng(0), np.arange(1100) % 2
    X = rng.normal(size=(1100, 1002))
    X[:, :2] += 2 * y[:, None]  # the best accuracy is 0.92
    folds = list(StratifiedKFold(3).split(X[:100], y[:100]))
    fused = heads.late_fusion().fit(X[:100], y[:100], folds, [slice(0, 2), slice(2, 1002)])
    assert fused.score(X[100:], y[100:]) > 0.88
    assert heads.logistic().fit(X[:100], y[:100], folds).score(X[100:], y[100:]) < 0.8


@pytest.mark.parametrize("by", ["site", "group"])
def test_a_site_that_goes_with_the_label_is_discounted(by):
    (X, y, sites), (test, truth, _) = planted(0, 600, 0.9), planted(1, 2000, 0.1)
    folds = list(StratifiedKFold(3).split(X, y))
    head = heads.site_logistic().fit(X, y, folds, **{f"{by}s": sites})
    assert head.details_["discounted"] == by
    assert head.score(test, truth) > 0.75
    assert heads.logistic().fit(X, y, folds).score(test, truth) < 0.45


def test_site_logistic_minimises_its_stated_objective():
    """A quadratic penalty w'Pw is scikit-learn's own on the features X P^(-1/2)."""
    X, y, sites = planted(0, 200, 0.7)
    X = StandardScaler().fit_transform(X)
    residuals = pd.DataFrame(X) - pd.DataFrame(X).groupby(y).transform("mean")
    offsets = residuals.groupby(sites).transform("mean").to_numpy()
    values, vectors = np.linalg.eigh(np.eye(20) + 0.5 * 0.1 * (offsets.T @ offsets) / 2)
    whitened = X @ vectors / np.sqrt(values)
    expected = LogisticRegression(alpha=10, class_weight="balanced", tol=1e-9).fit(whitened, y)
    head = heads.site_logistic(0.5, 0.1).fit(X, y, sites=sites)
    assert head.predict_proba(X) == pytest.approx(expected.predict_proba(whitened), abs=3e-3)


@pytest.mark.parametrize(("n_patches", "n_views"), [(40, 1), (200, 8)])
def test_without_sites_or_groups_nothing_is_discounted(n_patches, n_views):
    X, y, _ = planted(0, n_patches * n_views, 0.5)
    groups = np.tile(np.arange(n_patches), n_views)
    head = heads.site_logistic().fit(X, y, groups=groups, sites=np.array(["one"] * len(y)))
    assert head.details_["discounted"] == "nothing"
    assert head.predict_proba(X) == pytest.approx(heads.logistic().fit(X, y).predict_proba(X))


def test_sites_reach_the_head_from_the_table(root):
    table = cohort(root)
    table["site"] = np.where(table["group"] < "P3", "north", "south")
    board = histozoo.run("classify", write_table(root, table), backbone="colour", head="site-logistic")
    result, predictions = only_row(board)
    assert "'discounted': 'site'" in str(result["fits"])
    assert (predictions["predicted"] == predictions["label"]).all()


@pytest.mark.parametrize("name", ["quick", "best"])
def test_a_preset_resolves_without_its_weights(name):
    registry = load_plugins()
    backbones = resolve(with_defaults(PRESETS[name], registry), registry).backbones
    assert all(use.record.source for use in backbones) and len(backbones) == {"quick": 1, "best": 2}[name]


def test_the_rest_of_best_runs_on_other_backbones(table):
    recipe = replace(PRESETS["best"], backbone="colour+colour:bins=4")
    _, predictions = only_row(histozoo.run("classify", table, recipes=[recipe]))
    assert (predictions["predicted"] == predictions["label"]).all()


def test_a_preset_stands_beside_the_rows_of_other_flags(mine, table):
    words = "--preset", "mine", "-b", "lbp", "--head", "linear-svm", "--out", "out"
    assert invoke("run", "classify", "--data", table, *words).exit_code == 0
    rows = pd.read_csv("out/leaderboard.csv").query("backbone != 'colour'")
    assert sorted(zip(rows["backbone"], rows["head"], strict=True)) == [
        ("colour:bins=4", "knn"),
        ("lbp", "linear-svm"),
    ]


@pytest.mark.parametrize(("part", "name"), [("corrector", "temperature"), ("aggregator", "mean")])
def test_a_preset_takes_what_follows_its_predictions(mine, root, part, name):
    table = cohort(root).assign(slide=lambda own: own["group"] + own["label"])
    table = write_table(root, table.assign(slide_label=table["label"]))
    recipe = only_row(histozoo.run("classify", table, preset="mine", **{part: name}))[0]["recipe"]
    assert (recipe["backbone"], recipe["head"], recipe[part]) == ("colour:bins=4", "knn", name)


def test_an_unknown_preset_is_refused(table):
    with pytest.raises(histozoo.InputError, match="best"):
        histozoo.run("classify", table, preset="bset")
