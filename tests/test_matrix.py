"""Every built-in in every suite, at toy size. It works, or is refused while planning, with the reason."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import histozoo
from built_ins import NETWORKS, SUITES, built_in, one_recipe_each, run, tiny_dinov2  # noqa: F401
from helpers import cohort, split_cohort, write_table
from histozoo import InputError, Recipe
from histozoo_suites import ihc_phantom, tissue_phantom
from slide_helpers import slide_cohort
from test_cardiovascular import draw
from test_public import LAYOUTS


def three_slides(root):
    """Each is a fold."""
    for file in list(LAYOUTS["kather2016"](root).rglob("*HE-0[4-9]*")):
        file.unlink()
    return root


VESSELS = {"A": "EA", "B": "LV", "C": "HE", "c": "LC", ".": "LR", "#": "EP"}
# For each suite: its toy data, and what that has. Two classes are always in order.
DATA = {
    "classify": (lambda root: write_table(root, split_cohort(root, 12, "abc")), set()),
    "demo": (lambda root: tissue_phantom.draw_cohort(root, n_patients=3, per_class=1), set()),
    "glut1": (lambda root: ihc_phantom.draw_cohort(root, n_patients=10, per_core=1), {"order"}),
    "frozen-section": (
        lambda root: slide_cohort(root, (("train", 4), ("val", 2), ("test", 2))),
        {"order", "slide", "x", "y", "slide labels"},
    ),
    "cardiovascular": (lambda root: draw(root, VESSELS), {"slide", "x", "y", "anatomy"}),
    **{name: (layout, {"order"}) for name, layout in LAYOUTS.items()},
}
DATA["kather2016"] = three_slides, {"order"}
DATA["camelyon17-wilds"][1].add("slide")
CUTTING = {"frozen-section": {"patch_px": 64, "stride_px": 64}}
REASONS = {
    **{column: f"needs .*{column}.* for every sample" for column in ("slide", "x", "y")},
    "slide labels": "needs a slide_label column",
    "order": "needs ordered classes",
    "anatomy": "none of the classes",
}


def why_refused(kind, name, has):
    """The rule. Part of the message, or None where the plugin has to work."""
    needs = {"slide", "slide labels"} if kind == "aggregator" else set()
    needs |= set(getattr(built_in(kind)[name], "needs", ()))
    needs |= {"order"} if name == "ordinal" else {"anatomy"} if name.startswith("ontology") else set()
    return next((reason for need, reason in REASONS.items() if need in needs - has), None)


def assert_sound(table):
    chances = table.filter(regex="^p_")
    assert (chances >= 0).all(axis=None) and np.allclose(chances.sum(axis=1), 1, atol=1e-3)
    assert set("p_" + table["predicted"]) <= set(chances) and table["id"].is_unique
    assert (table["split"] == "test").any()


@pytest.mark.parametrize("suite", SUITES)
def test_each_built_in_works_or_is_refused_while_planning(suite, root, run):  # noqa: F811
    draw_data, has = DATA[suite]
    data, settings, working = draw_data(root), CUTTING.get(suite, {}), {}
    base = replace(next(iter(SUITES[suite].methods), Recipe()), head="logistic:C=1")
    for (kind, name), recipe in one_recipe_each(base).items():
        if reason := why_refused(kind, name, has):
            with pytest.raises(InputError, match=reason):
                run(suite, data, recipes=[recipe], dry_run=True, **settings)
        else:
            working[kind, name] = recipe

    board = run(suite, data, recipes=list(working.values()), **settings)
    assert not board.failures, list(map(str, board.failures))
    ran = {
        (kind, plugin["name"])
        for result in board.results.values()
        for kind, plugins in result["plugins"].items()
        for plugin in plugins
    }
    assert {key for key in working if key[0] != "preset"} <= ran
    backbones = {result["recipe"]["backbone"] for result in board.results.values()}
    assert {recipe.backbone for recipe in working.values() if not recipe.members} <= backbones
    for row, result in board.results.items():
        for level in result["scores"]:
            assert_sound(board.predictions(row, level))


@pytest.mark.parametrize("suite", SUITES)
def test_each_network_is_planned_as_far_as_its_weights(suite, root, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.model_info", offline)
    monkeypatch.setattr("torchvision.models.get_model", offline)
    recipes = [Recipe(name) for name in ("colour", *NETWORKS)]
    settings = CUTTING.get(suite, {}) | {"fractions": 1, "dry_run": True}
    failures = histozoo.run(suite, DATA[suite][0](root), recipes=recipes, **settings).failures
    reasons = {failure.recipe.backbone: failure.reason for failure in failures}
    assert list(reasons) == NETWORKS
    for name, reason in reasons.items():
        assert f"{name}:weights=" in reason or "trust_remote_code=true" in reason


def test_every_built_in_has_to_work_in_some_suite_and_none_is_refused_without_cause():
    works = pd.DataFrame(
        {key: [not why_refused(*key, has) for _, has in DATA.values()] for key in one_recipe_each(Recipe())}
    )
    assert works.any().all()
    assert works[["backbone", "transform", "strategy", "preset"]].all(axis=None)


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ({}, {"head": "cascade-svm:hierarchy=a/d"}, "has 'd', and the classes are a, b, c"),
        ({"label": lambda table: table.index // 2}, {"head": "ecoc-svm"}, "up to 40 classes"),
        ({"group": lambda table: table["group"] < "P3"}, {"corrector": "temperature"}, "needs a val split"),
        (
            {"slide": lambda table: table["group"], "slide_label": lambda table: table["group"] == "P0"},
            {"aggregator": "mean-pool"},
            "training slides of .* need two labels",
        ),
        ({}, {"head": Ridge()}, "Ridge is no classifier"),
    ],
)
def test_what_does_not_suit_the_classes_or_groups_is_refused_in_a_dry_run(root, change, arguments, message):
    data = write_table(root, cohort(root, 30, "abc").assign(**change))
    with pytest.raises(InputError, match=message):
        histozoo.run("classify", data, backbone="colour", dry_run=True, **arguments)
