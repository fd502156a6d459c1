"""No built-in recipe learns from test labels.

Labels are drawn at random, whatever the pixels show, so a sound recipe scores at chance. Each sample has a
tint of its own, so one that saw its label can score far above that. Then the tested labels are drawn again.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from built_ins import SUITES, built_in, one_recipe_each, run, small, tiny_dinov2  # noqa: F401
from helpers import noisy, save, write_table
from histozoo import Recipe
from histozoo.harness import asking
from slide_helpers import PINK, asap, painted, square, write_tiff

TESTED = ("test", "external")
TISSUES = ["EA", "LV", "LR", "LC"]


def drawn(names, count, split, again):
    """As many of each, in an order that `again` changes for the tested splits alone."""
    rng = np.random.default_rng([*split.encode(), again and split in TESTED])
    return rng.permutation(np.resize(names, count))


def tinted(*seed):
    return noisy(np.random.default_rng(seed).uniform(60, 200, 3), seed)


def patches(root, again):
    rows = []
    for split, count in (("train", 18), ("val", 6), ("test", 36)):
        for at, label in enumerate(drawn(["0", "1", "2"], count, split, again)):
            save(root / f"{len(rows)}.png", tinted(len(rows)))
            rows.append((f"{len(rows)}.png", label, split, f"{split}{at // 3}"))
    return write_table(root, pd.DataFrame(rows, columns=["path", "label", "split", "group"]))


def fields(root, again):
    """Three by two blocks each, with a mask and a label. No val: fitted stages take inner folds."""
    rows = []
    for split, count in (("train", 6), ("test", 16)):
        masks = drawn([1, 2, 3, 4], 6 * count, split, again).reshape(count, 2, 3).astype(np.uint8)
        for at, label in enumerate(drawn(TISSUES[:2], count, split, again)):
            name, blocks = f"{split}{at}", [tinted(len(rows), block) for block in range(6)]
            save(root / f"{name}.png", np.vstack([np.hstack(blocks[:3]), np.hstack(blocks[3:])]))
            save(root / f"{name}-mask.png", masks[at].repeat(16, 0).repeat(16, 1))
            rows.append((f"{name}.png", f"{name}-mask.png", label, split, f"site{at % 2}"))
    return write_table(root, pd.DataFrame(rows, columns=["path", "mask", "label", "split", "site"]))


def slides(root, again, splits=(("train", 6), ("val", 2), ("test", 16), ("external", 2)), cohort=0):
    """Tissue of two by two patches. The outline of a lesion takes a half of it, or a part of that."""
    rows = []
    for split, count in splits:
        lefts = drawn([32, 64], count, split, again)[::-1]
        for at, label in enumerate(drawn(["normal", "tumour"], count, split, again)):
            name, rng = f"{cohort}-{split}{at}", np.random.default_rng([cohort, len(rows)])
            boxes = [(x, y, x + 32, y + 32, PINK - rng.uniform(0, 90, 3)) for x in (32, 64) for y in (32, 64)]
            write_tiff(root / f"{name}.tif", painted((128, 128), *boxes, seed=rng))
            asap(root / f"{name}.xml", ("Tumor", square(lefts[at], 32, lefts[at] + 32, 96 - at % 2 * 24)))
            rows.append((f"{name}.tif", label, f"{name}.xml" * (label == "tumour"), split))
    table = pd.DataFrame(rows, columns=["path", "label", "annotation", "split"])
    return write_table(root, table, f"{cohort}.csv")


def predictions(board):
    """By recipe and level."""
    assert not board.failures, list(map(str, board.failures))
    return {
        (Recipe.from_tree(result["recipe"]), level): board.predictions(row, level)
        for row, result in board.results.items()
        for level in result["scores"]
    }


def is_above_chance(table):
    """By three standard errors of the mean recall, which a perfect score has to exceed."""
    table = table[table["split"].isin(TESTED) & (table["label"] != "")]
    hits = (table["predicted"] == table["label"]).groupby(table["label"])
    chance = 1 / hits.ngroups
    limit = chance + 3 * chance * np.sqrt((chance * (1 - chance) / hits.size()).sum())
    assert limit < 0.9
    return hits.mean().mean() > limit


@pytest.fixture
def leaks(root, run):  # noqa: F811
    """The recipes that ran, those whose predictions follow the tested labels, and those above chance."""

    def leaks(suite, draw, **settings):
        first, second = (
            predictions(run(suite, draw(root, again), out=f"out-{again}", **settings)) for again in (0, 1)
        )
        assert first.keys() == second.keys()
        assert not any(first[key]["label"].equals(second[key]["label"]) for key in first)
        changed = [
            key for key in first if not first[key].assign(label="").equals(second[key].assign(label=""))
        ]
        above = [key for key in first if is_above_chance(first[key])]
        return {recipe for recipe, _ in first}, changed, above

    return leaks


OF_FIELDS = {"patch_px": 16, "mask_classes": dict(enumerate(TISSUES, 1))}


def test_no_plugin_leaks(leaks):
    recipes = one_recipe_each(Recipe(), epochs=2)
    settings = OF_FIELDS | {"order": TISSUES, "option": "ontology-epithelium:min_blocks=1"}
    ran, changed, above = leaks("classify", fields, recipes=list(recipes.values()), **settings)
    assert len(ran) >= len(set(recipes.values())) - 1  # `frozen` with `colour` is the plain recipe
    assert (changed, above) == ([], [])


def shortened(suite):
    """Its recipes, with small inputs and two epochs."""
    trained = {each.strategy.partition(":")[0] for each in suite.recipes} - {"", "frozen", "vote"}
    options = [f"{name}:epochs=2" for name in trained]
    options += ["abmil:epochs=2"] * any(each.aggregator == "abmil" for each in suite.recipes)
    return {"recipes": list(map(small, suite.recipes)), "option": options}


STUDIES = {
    "glut1": (patches, {"split": "auto"}),  # its paper protocol would deal the images by their labels
    "cardiovascular": (fields, OF_FIELDS),
    "frozen-section": (slides, {"patch_px": 32, "stride_px": 32, "fractions": 0.7}),
}


@pytest.mark.parametrize("protocol", ["default", "paper"])
@pytest.mark.parametrize("name", STUDIES)
def test_no_recipe_of_a_study_leaks(name, protocol, root, leaks):
    suite, (draw, settings) = SUITES[name].protocols.get(protocol, SUITES[name]), STUDIES[name]
    if suite.pretrain_phantom:
        settings = settings | {"pretrain_data": slides(root, 0, (("train", 2), ("val", 2)), cohort=1)}
    ran, changed, above = leaks(name, draw, protocol=protocol, **shortened(suite), **settings)
    assert len(ran) == len([*suite.recipes, *suite.baselines])
    assert (changed, above) == ([], [])


def test_no_recipe_of_the_other_suites_leaks(leaks):
    """They only read other layouts, so one table serves them all."""
    recipes = [small(each) for name in SUITES.keys() - STUDIES.keys() for each in SUITES[name].recipes]
    ran, changed, above = leaks("classify", patches, recipes=recipes)
    assert {each.backbone for each in ran} == {each.backbone for each in recipes}
    assert (changed, above) == ([], [])


def test_in_cross_validation_a_fold_does_not_learn_from_its_own_labels(root, run):  # noqa: F811
    recipe = Recipe("colour", head="pick-backbones+knn", corrector="temperature", aggregator="mean-pool")
    recipes, found = [recipe, replace(recipe, aggregator="mean")], []
    for again in (0, 1):
        table = pd.read_csv(fields(root, again))
        table["fold"] = table.pop("split").map({"train": "kept", "test": "redrawn"})
        board = run("classify", write_table(root, table), recipes=recipes, out=f"out-{again}", **OF_FIELDS)
        found.append({key: own.assign(label="").groupby("fold") for key, own in predictions(board).items()})
    assert len(found[0]) == 3
    for key in found[0]:
        same = {fold: own.equals(found[1][key].get_group(fold)) for fold, own in found[0][key]}
        assert same == {"redrawn": True, "kept": False}


def test_these_checks_catch_a_harness_that_trains_on_its_test_data(leaks, monkeypatch):
    def make_task(*arguments):
        task, recipes = asking.make_task(*arguments)
        folds = [replace(fold, train=np.union1d(fold.train, fold.tested)) for fold in task.split.folds]
        return replace(task, split=replace(task.split, folds=folds)), recipes

    monkeypatch.setattr("histozoo.harness.run.make_task", make_task)
    recipes = [Recipe("colour", head="knn"), Recipe("colour", aggregator="abmil:epochs=20,rate=0.01")]
    ran, changed, above = leaks("classify", fields, recipes=recipes, **OF_FIELDS)
    assert {recipe for recipe, _ in changed} == {recipe for recipe, _ in above} == ran
