"""Small synthetic data sets, and ways to run the command."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

from histozoo.cli.main import cli

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_real_data = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the real data sets are not beside the checkout"
)
COLOURS = {"a": (190, 90, 90), "b": (90, 190, 90), "c": (90, 90, 190)}


def noisy(colour, seed, size=16, noise=25):
    return np.random.default_rng(seed).normal(colour, noise, (size, size, 3)).clip(0, 255).astype(np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def touch_images(root, *names):
    """A different picture under each name."""
    for seed, name in enumerate(names):
        save(root / name, noisy((128, 128, 128), seed))
    return root


def cohort(root, per_class=12, classes="ab", size=16):
    """Class folders that colour tells apart, and their table. Patch i is from patient i % 6."""
    rows = []
    for name in classes:
        for index in range(per_class):
            path = f"{name}/P{index % 6}_{index}.png"
            save(root / path, noisy(COLOURS[name], len(rows), size))
            rows.append({"path": path, "label": name, "group": f"P{index % 6}"})
    return pd.DataFrame(rows)


def write_table(root, table, name="table.csv"):
    table.to_csv(root / name, index=False)
    return root / name


def split_cohort(root, per_class=24, classes="ab"):
    """Patients 0 to 3 train, 4 validates and 5 is tested."""
    table = cohort(root, per_class, classes)
    return table.assign(split=table["group"].map({"P4": "val", "P5": "test"}).fillna("train"))


def only_row(board):
    """But for the colour-only row beside it."""
    assert not board.failures, board.failures[0].error
    rows = board.results.items()
    ((row, result),) = [
        (row, own) for row, own in rows if own["recipe"]["backbone"] != "colour" or own["recipe"]["transform"]
    ] or rows
    return result, board.predictions(row)


def invoke(*words):
    return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)


def python(*words, **environment):
    """In a process of its own."""
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=120)
