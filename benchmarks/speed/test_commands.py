"""Whole processes: the probe beside TIAToolbox, and the commands that should feel instant."""

import json
from itertools import product
from pathlib import Path

import pytest

import histozoo
from histozoo.engine.blueprint import draw_up
from histozoo.engine.runtime import prepare
from histozoo.engine.weights import find_model

SOURCE = "timm/resnet50.a1_in1k"
RUN = ("-m", "histozoo", "run", "classify")
CONTENDERS = [*product(["auto", "fp32"], ["histozoo", "TIAToolbox"]), ("int8", "histozoo")]


@pytest.fixture
def probe(data, process):
    """pcam-1000.csv with ResNet-50. It runs once here, so that weights, graph and features are cached."""
    words = (*RUN, "--data", data / "pcam-1000.csv", "-b", "resnet50")
    process(*words, "--out", "warm")
    return words


@pytest.mark.parametrize(("precision", "who"), CONTENDERS)
@pytest.mark.parametrize("turn", range(3))
def test_probe(turn, precision, who, request, data, forget, once, process, figure):
    used = prepare(draw_up(histozoo.Backbone(SOURCE, source=SOURCE), {}, None), "cpu", precision).precision
    if precision == "auto" and used == "fp32":
        pytest.skip("this processor has no 16 bits")
    name, probe = f"probe: {who} {used}", (*RUN, "--data", data / "pcam-1000.csv", "-b", "resnet50")
    if who == "histozoo":
        process(*RUN[:3], "demo", "-b", "resnet50", "--precision", precision, "--dry-run")
        forget("features")
        once(name, process, *probe, "--precision", precision, name=name)
        auc = histozoo.leaderboard("histozoo-results").to_pandas().set_index("backbone")["auc"]["resnet50"]
        assert 0.87 < auc < 0.94  # the peers' 0.89 to 0.92, give or take one standard error
        figure(f"{name}, AUC", auc)
    else:
        weights = find_model(SOURCE).folder  # so that the peer waits for no hub either
        words = Path(__file__).with_name("peer_tiatoolbox.py"), data / "pcam-1000.csv", weights, used
        output = once(name, process, *words, name=name, python=request.getfixturevalue("peer"))
        report = json.loads(output.splitlines()[-1])
        figure(f"{name}, AUC", report["auc"])
        figure(f"{name}, s of imports", report["import_seconds"])


@pytest.mark.parametrize("turn", range(3))
def test_very_first_run(turn, probe, forget, once, process):
    forget("features", "graphs")
    once("probe: histozoo, first run", process, *probe, name="probe: histozoo, first run")


@pytest.mark.parametrize("turn", range(3))
def test_probe_in_python(turn, data, probe, forget, once):
    forget("features")
    once("probe: histozoo.run", histozoo.run, "classify", data / "pcam-1000.csv", backbone="resnet50")


@pytest.mark.parametrize("head", ["linear-svm", "rbf-svm", "knn"])
def test_another_head(head, probe, once, process):
    once("commands: another head", process, *probe, "--head", head)


@pytest.mark.parametrize("word", ["--help", "list"])
@pytest.mark.parametrize("turn", range(5))
def test_instant(turn, word, once, process):
    once(f"commands: {word}", process, "-m", "histozoo", word)


def test_demo(forget, once, process):
    forget("features", "graphs")
    once("commands: demo, first run", process, "-m", "histozoo", "demo")


@pytest.mark.parametrize("precision", ["auto", "fp32"])
@pytest.mark.parametrize("suite", ["glut1", "frozen-section"])
def test_a_suite_on_its_phantom(suite, precision, forget, once, process):
    forget("features", "graphs")
    name = f"commands: {suite} {precision}"
    once(name, process, "-m", "histozoo", "run", suite, "--precision", precision, name=name)
