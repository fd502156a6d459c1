"""Speed figures, never pass marks. Contenders take turns, because shared machines drift."""

import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
import pytest

import histozoo
from histozoo.engine import hardware
from histozoo.engine.blueprint import draw_up
from histozoo.engine.runtime import prepare
from histozoo.engine.with_openvino import compile_graph

ROOT = Path(__file__).parents[2]
FIGURES = defaultdict(list)
# A child's peak memory starts at its parent's, so a small process goes between.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, default=ROOT.parent / "shared" / "data", help="has pcam-1000.csv")
    parser.addoption("--peer", type=Path, default=ROOT / ".venv-peer/bin/python", help="has TIAToolbox")


@pytest.fixture(scope="session")
def data(request):
    folder = request.config.getoption("--data").absolute()
    if not folder.is_dir():
        pytest.skip(f"no real data in {folder}")
    return folder


@pytest.fixture(scope="session")
def peer(request):
    python = request.config.getoption("--peer").absolute()
    if not python.exists():
        pytest.skip(f"no environment for TIAToolbox at {python}")
    return python


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def forget(shared_cache, tmp_path, monkeypatch):
    """Empties the named parts of the cache, which otherwise lasts from one benchmark to the next."""
    monkeypatch.setenv("HISTOZOO_CACHE", str(shared_cache))
    monkeypatch.chdir(tmp_path)

    def forget(*areas):
        for area in areas:
            shutil.rmtree(shared_cache / area, ignore_errors=True)

    return forget


@pytest.fixture
def figure():
    """Adds one measurement to a line of the closing summary."""
    return lambda name, value: FIGURES[name].append(value)


@pytest.fixture
def once(benchmark, figure):
    """Times one call, under a name in the summary."""

    def once(name, function, /, *arguments, **keywords):
        benchmark.group = name.partition(":")[0]
        result = benchmark.pedantic(function, arguments, keywords, rounds=1)
        figure(f"{name}, s", benchmark.stats["min"])
        return result

    return once


@pytest.fixture
def process(figure):
    """Runs a command to its end, and returns its output. `name` records its peak memory."""

    def process(*words, name=None, python=sys.executable):
        command = [python, *map(str, words)]
        if not name:
            return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        output, _, peak = process("-c", MEASURE, *command).rstrip().rpartition("\n")
        figure(f"{name}, peak MB", int(peak) / (1e6 if sys.platform == "darwin" else 1e3))
        return output

    return process


@pytest.fixture
def bare_network():
    """For a hub id: a function that times so many images whose pixels are ready, and the precision."""
    import openvino

    def bare_network(source):
        runtime = prepare(draw_up(histozoo.Backbone(source, source=source), {}, None), "cpu", "auto")
        graph = compile_graph(runtime.folder, runtime.precision)
        queue = openvino.AsyncInferQueue(graph, 2 * hardware.cores())
        pixels = np.random.default_rng(0).integers(256, size=tuple(graph.input().shape), dtype=np.uint8)

        def seconds(count):
            began = time.perf_counter()
            for _ in range(count // len(pixels)):
                queue.start_async(pixels)
            queue.wait_all()
            return time.perf_counter() - began

        return seconds, runtime.precision

    return bare_network


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures: median (each run)")
    for name, values in sorted(FIGURES.items()):
        runs = " ".join(f"{value:.4g}" for value in values)
        terminalreporter.line(f"{name:<62}{median(values):>9.4g}  ({runs})")
