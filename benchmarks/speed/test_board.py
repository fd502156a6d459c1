"""Checking, intervals and tests for 50 rows of 100,000 synthetic predictions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import histozoo
from histozoo.report.evidence import score_table
from histozoo.report.results import save_result

N_ROWS, N_CASES = 50, 100_000
TEMPLATE = next(
    (Path(__file__).parents[2] / "leaderboards/kather2016-unseen-slides").glob("results/*/result.json")
)


@pytest.mark.parametrize(("n_classes", "n_groups"), [(2, 20), (9, 200), (9, None)])
def test_fifty_rows(once, process, n_classes, n_groups):
    rng, result = np.random.default_rng(0), json.loads(TEMPLATE.read_text())
    classes = np.array([f"c{at}" for at in range(n_classes)], object)
    truth = rng.integers(n_classes, size=N_CASES)
    table = pd.DataFrame(
        {"id": [f"tiles/{at:06d}.png" for at in range(N_CASES)], "split": "test", "fold": "0", "draw": 0}
    )
    table = table.assign(
        label=classes[truth],
        **({"group": rng.integers(n_groups, size=N_CASES).astype(str)} if n_groups else {}),
    )
    for row in range(N_ROWS):
        chances = softmax(
            rng.normal(size=(N_CASES, n_classes)) + (1 + row / 50) * np.eye(n_classes)[truth], axis=1
        )
        own = table.assign(
            predicted=classes[chances.argmax(axis=1)],
            **dict(zip("p_" + classes, chances.round(7).T, strict=True)),
        )
        result |= {"row": f"{row:012x}", "recipe": result["recipe"] | {"backbone": f"synthetic-{row}"}}
        save_result(
            Path("out"), result | {"scores": {"patch": score_table(own, {}, "patch")}}, {"patch": own}
        )
    name = f"board: {n_classes} classes, {n_groups or 'no'} groups"
    once(name, process, "-m", "histozoo", "leaderboard", "out", "--out", "site", name=name)
    assert pd.read_csv("site/leaderboard.csv")["p_vs_best"].count() == N_ROWS
    assert len(histozoo.compare(f"out/results/{0:012x}", f"out/results/{1:012x}").to_pandas()) >= 4
