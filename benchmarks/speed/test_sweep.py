"""Each command beside its Python twin, at a usual size and ten times that, with a cheap backbone."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import histozoo
from histozoo.engine.probe import probe_images


def write_table(count):
    """Synthetic PNG tiles of 128 px, each a mosaic of its own, in three classes and 40 patients."""
    rng, textures = np.random.default_rng(7), np.stack(probe_images(48, 32, seed=7))
    lines = ["path,label,patient"]
    Path("tiles").mkdir()
    for at in range(count):
        pieces = textures[rng.integers(4 * (at % 3), 40 + 4 * (at % 3), size=(4, 4))]
        Image.fromarray(pieces.swapaxes(1, 2).reshape(128, 128, 3)).save(f"tiles/{at}.png", compress_level=1)
        lines.append(f"tiles/{at}.png,{'abc'[at % 3]},P{at // 3 % 40}")
    Path("t.csv").write_text("\n".join(lines))
    time.sleep(2)  # the scan does not trust files that are any younger


def rows():
    return sorted(map(str, Path("out/run/results").iterdir()))[:2]


GRID = {"backbone": "lbp", "head": ["logistic", "knn"]}
# A name, the verb, its arguments and its flags.
STEPS = [
    ("audit", "audit", lambda: ["t.csv"], {"out": "out/audit"}),
    ("run --dry-run", "run", lambda: ["classify"], {"data": "t.csv", **GRID, "dry_run": True}),
    ("run", "run", lambda: ["classify"], {"data": "t.csv", **GRID, "out": "out/run"}),
    ("run, finished", "run", lambda: ["classify"], {"data": "t.csv", **GRID, "out": "out/run"}),
    ("leaderboard", "leaderboard", lambda: ["out/run"], {"out": "out/site"}),
    ("compare", "compare", rows, {}),
    ("fit", "fit", lambda: ["classify"], {"data": "t.csv", "backbone": "lbp", "out": "out/model"}),
    ("predict", "predict", lambda: ["out/model", "t.csv"], {"out": "out/predicted"}),
    ("embed", "embed", lambda: ["t.csv"], {"backbone": "lbp", "out": "out/features"}),
    (
        "run on stored",
        "run",
        lambda: ["classify"],
        {"data": "t.csv", "backbone": "out/features", "out": "out/s"},
    ),
]


def words(flags):
    for name, given in flags.items():
        for value in given if isinstance(given, list) else [given]:
            yield f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")


@pytest.mark.parametrize("count", [2_000, 20_000])
def test_sweep(count, forget, process, figure, benchmark):
    write_table(count)
    histozoo.run("demo", out="warm", **GRID)  # makes the imports

    def all_in_turn():
        for way in ("command", "Python"):
            forget("features")
            shutil.rmtree("out", ignore_errors=True)
            for name, verb, arguments, flags in STEPS:
                began = time.perf_counter()
                if way == "command":
                    process("-m", "histozoo", verb, *arguments(), *words(flags))
                else:
                    getattr(histozoo, verb)(*arguments(), **flags)
                figure(f"sweep: {name}, {way}, {count:,}, s", time.perf_counter() - began)

    benchmark.pedantic(all_in_turn, rounds=1)
