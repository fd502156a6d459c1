"""Training curves as the coordinates of a small chart, which the page draws in SVG."""

from dataclasses import dataclass
from math import floor, log10

import numpy as np

from histozoo.report.results import Result

WIDTH, HEIGHT = 300, 130
_QUANTITIES = {"loss": "Loss", "balanced_accuracy": "Balanced accuracy"}


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[tuple[str, str]]
    """The split and its points, for each fold."""
    kept: list[tuple[float, float]]
    """The epoch whose weights were kept, for each fold."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def trainings(result: Result) -> list[Result]:
    return [each for fit in result.get("fits", []) for each in fit.get("training", [])]


def charts(result: Result) -> list[Chart]:
    runs = trainings(result)
    return [_chart(runs, quantity, title) for quantity, title in _QUANTITIES.items()] if runs else []


def _chart(runs: list[Result], quantity: str, title: str) -> Chart:
    series = [
        (run, split, run["curve"][name])
        for run in runs
        for split in ("train", "val")
        if (name := f"{split}_{quantity}") in run["curve"]
    ]
    across = _ticks(max(run["curve"]["epoch"][-1] for run in runs), least_step=1)
    up = _ticks(max(max(values) for _, _, values in series) if quantity == "loss" else 1, least_step=1e-4)

    def place(epoch: float, value: float) -> tuple[float, float]:
        return round(WIDTH * epoch / across[-1], 1), round(HEIGHT * (1 - value / up[-1]), 1)

    lines, kept = [], []
    for run, split, values in series:
        points = dict(zip(run["curve"]["epoch"], map(place, run["curve"]["epoch"], values), strict=True))
        # The last point is repeated, so that a single epoch shows as a dot.
        lines.append((split, " ".join(f"{x},{y}" for x, y in [*points.values(), [*points.values()][-1]])))
        kept += [points[run["best_epoch"]]] if split == "val" else []
    x_ticks = [(place(tick, 0)[0], f"{tick:g}") for tick in across]
    return Chart(title, lines, kept, x_ticks, [(place(0, tick)[1], f"{tick:g}") for tick in up])


def _ticks(top: float, least_step: float) -> list[float]:
    """At most six round numbers, from 0 to `top` or just past it."""
    unit = 10.0 ** floor(log10(max(top / 5, least_step)))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 5 * unit * factor >= top)
    return (step * np.arange(max(1, np.ceil(top / step - 1e-9)) + 1)).tolist()
