"""LBP beside scikit-image's, correction beside features, and the cardiovascular suite."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage.feature import local_binary_pattern

import histozoo
from histozoo.harness.correction import apply_corrector, widen
from histozoo_plugins.backbones.lbp import lbp
from histozoo_plugins.correctors.anatomy import LiningRule, OrganRule
from histozoo_plugins.correctors.context import Neighbours
from histozoo_suites.vessel_phantom import draw_cohort

BOTH = "ontology-organ+ontology-epithelium"


def seconds(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


@pytest.fixture(scope="session")
def blocks(data):
    paths = pd.read_csv(data / "kather2016.csv")["path"][::16][:300]
    return [np.array(Image.open(data / path))[:100, :100].copy() for path in paths]


@pytest.fixture(scope="session")
def phantom(tmp_path_factory):
    """Another cohort than the suite's own."""
    return draw_cohort(tmp_path_factory.mktemp("fields"), seed=99)


def scikit_image(image, both):
    """With `both`, as its manual would have it. Else one pass, as if the other 36 came free."""
    grey = np.asarray(Image.fromarray(image).convert("L"))
    codes = (local_binary_pattern(grey, 8, 1, method) for method in ("default", "ror")[: 1 + both])
    return [np.bincount(own.astype(np.uint8).ravel(), minlength=256) for own in codes]


@pytest.mark.parametrize("turn", range(5))
def test_lbp(blocks, once, figure, benchmark, turn):
    once("LBP: 300 blocks", lambda: list(map(lbp, blocks)))
    for name, both in (("two passes", True), ("one pass", False)):
        theirs = seconds(lambda both=both: [scikit_image(block, both) for block in blocks])
        figure(f"LBP: times as fast as scikit-image in {name}", theirs / benchmark.stats["min"])


@pytest.mark.parametrize("turn", range(5))
def test_correcting_one_field(phantom, blocks, once, figure, turn):
    """Larger fields repeat a real row's first one."""
    board = histozoo.run(
        "cardiovascular", phantom, backbone="lbp", head="cascade-svm", corrector="none", baseline=False
    )
    saved = board.predictions(*board.results)
    one, classes = saved[saved["slide"] == saved["slide"][0]], ("EA", "HE", "LC", "LR", "LV", "MA")
    once("correction: features of 300 blocks", lambda: list(map(lbp, blocks)))

    def correct(field, correctors):
        for each in correctors:
            extra = [classes] * isinstance(each, LiningRule)
            added = each.prepare(field.classes, *extra) if hasattr(each, "prepare") else None
            field = apply_corrector(each, "", widen(field, field.classes + tuple(added or ())))

    for times in (1, 10, 100, 1000):
        own = pd.concat([one.assign(y=one["y"] + 1500 * at) for at in range(times)], ignore_index=True)
        table = own[["id", "slide", "x", "y"]].assign(
            column=own["x"].astype(int) // 100, row=own["y"].astype(int) // 100
        )
        chances, blank = own[[f"p_{name}" for name in classes]].to_numpy(), np.full(len(own), "", object)
        field = histozoo.Predictions(table, classes, chances, own["predicted"].to_numpy(object), blank)
        for name, correctors in (("ontology", [OrganRule(), LiningRule()]), ("neighbours", [Neighbours()])):
            best = min(seconds(correct, replace(field), correctors) for _ in range(3))
            figure(f"correction: {name}, {len(own):>7,} blocks, ms", 1000 * best)


def test_first_questions(process, figure, benchmark):
    code = """import time, histozoo, scipy.sparse.csgraph
from histozoo_plugins.correctors.anatomy import *
began, classes = time.perf_counter(), ("EA", "HE", "LC", "LR", "LV", "MA")
OrganRule().prepare(classes), LiningRule().prepare(classes, classes)
print(time.perf_counter() - began)"""
    output = benchmark.pedantic(process, ("-c", code), rounds=1)
    figure("correction: importing rdflib and asking, once a run, s", float(output))


@pytest.mark.parametrize("times", [1, 10])
def test_the_studys_row(phantom, tmp_path, once, process, forget, times):
    """Each copy of a field is shifted, so that its blocks are new."""
    table, copies = pd.read_csv(phantom), []
    for at in range(times):
        for path in table["path"].unique():
            pixels = np.roll(np.asarray(Image.open(phantom.parent / path)), at, axis=0)
            Image.fromarray(pixels).save(tmp_path / f"{at}-{path[7:]}", quality=92)
        copies.append(table.assign(path=f"{at}-" + table["path"].str[7:]))
    pd.concat(copies).to_csv("blocks.csv", index=False)
    forget("features")
    words = ["--data", "blocks.csv", "-b", "lbp", "--head", "cascade-svm", "--corrector", BOTH]
    name = f"fields: {6000 * times:,} blocks"
    once(name, process, "-m", "histozoo", "run", "cardiovascular", *words, name=name)


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_the_suite(once, process, forget, precision):
    forget("features", "graphs")
    once(
        f"cardiovascular: phantom, {precision}",
        process,
        "-m",
        "histozoo",
        "run",
        "cardiovascular",
        "--precision",
        precision,
    )
