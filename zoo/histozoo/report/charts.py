"""Charts as coordinates, which the page draws in SVG."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import ceil, floor, log, log10

import numpy as np

from histozoo.report.efficiency import Curves
from histozoo.report.lines import scored
from histozoo.report.results import Result, trainings
from histozoo.report.sections import Section
from histozoo.report.tables import percent
from histozoo.report.tradeoff import pareto, round_ticks

WIDTH = 300
_QUANTITIES = {"loss": "Loss", "balanced_accuracy": "Balanced accuracy"}
# On light paper and on dark.
COLOURS = (
    ("#8546b3", "#c59be8"),
    ("#c25e00", "#f0a050"),
    ("#00805d", "#3fd0a0"),
    ("#0072b2", "#56b4e9"),
    ("#c2185b", "#f78fb3"),
    ("#857a00", "#e0d442"),
    ("#444444", "#dddddd"),
)
_MOST_LINES = len(COLOURS)
Point = tuple[float, float]
Ticks = list[tuple[float, str]]


@dataclass(frozen=True)
class Line:
    colour: int | str
    """A place in `COLOURS`, or else `faint`."""
    points: Sequence[Point]
    dots: Sequence[Point] = ()
    bars: Sequence[tuple[float, float, float]] = ()
    """Each an x, and the y of its two ends."""
    names: Sequence[str] = ()
    """Of the dots."""


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    height: int
    x_ticks: Ticks
    y_ticks: Ticks
    lines: list[Line] = field(default_factory=list)
    legend: list[str] = field(default_factory=list)
    """By colour."""
    symbol: str = "━"


def figures(section: Section) -> dict[str, list[Chart]]:
    """By the name of their files."""
    found = {"time": [cost_charts(section)], "data": efficiency_charts(section), "roc": roc_charts(section)}
    return {name: [chart for row in rows for chart in row] for name, rows in found.items()}


def cost_charts(section: Section) -> list[Chart]:
    """Score against seconds with the most training data, apart for each kind of hardware."""
    machines: dict[str, dict[str, Point]] = {}
    for (name, _), line in zip(section.fullest, section.lines, strict=False):
        if (score := line.get(section.metric)) is not None:
            machines.setdefault(line["hardware"], {}).setdefault(name, (max(line["seconds"], 0.01), score))
    return [_cost(section.metric_title, machine, own) for machine, own in machines.items() if len(own) > 1]


def _cost(title: str, machine: str, rows: dict[str, Point]) -> Chart:
    names, points = list(rows), list(rows.values())
    quickest, slowest = floor(log10(min(points)[0])), ceil(log10(max(points)[0]) + 1e-9)
    ticks = round_ticks([score for _, score in points])

    def place(seconds: float, score: float) -> Point:
        x, y = (log10(seconds) - quickest) / (slowest - quickest), (score - ticks[0]) / (ticks[-1] - ticks[0])
        return round(WIDTH * x, 1), round(190 * (1 - y), 1)

    dots, front = [place(*point) for point in points], pareto(points)
    corners = [
        corner
        for at, after in zip(front, [*front[1:], front[-1]], strict=True)
        for corner in (dots[at], (dots[after][0], dots[at][1]))
    ]
    lines = [Line("faint", corners, dots, names=names)]
    lines += [
        Line(colour % _MOST_LINES, [], [dots[at]], names=[names[at]]) for colour, at in enumerate(front[::-1])
    ]
    seconds = [
        factor * 10.0**power
        for power in range(quickest, slowest + 1)
        for factor in (1, 3)[: 1 + (slowest - quickest < 4)]
    ]
    x_ticks = [(place(each, 0)[0], f"{each:g}") for each in seconds if each <= 10.0**slowest]
    y_ticks = [(place(1, tick)[1], f"{tick:g}") for tick in ticks]
    legend = [names[at] for at in front[::-1]]
    return Chart(
        f"{title}, with the Pareto front", f"seconds on {machine}", 190, x_ticks, y_ticks, lines, legend, "●"
    )


def curves_of(scores: Result) -> list[Chart]:
    """For one level and split of one row."""
    cases, sure, right = np.array(scores["reliability"])
    full = cases >= max(1, cases.sum() / 200)
    dots = list(map(_in_square, sure[full] / cases[full], right[full] / cases[full], strict=True))
    lines = [Line("faint", [(0, 240), (WIDTH, 0)]), Line(0, dots, dots)]
    charts = [Chart("Calibration: the share that is right", "confidence", 240, *_unit_ticks(), lines)]
    return [_roc("ROC: sensitivity", {"AUC": scores})] * bool(scores.get("roc")) + charts


def training_charts(result: Result) -> list[Chart]:
    runs = trainings(result)
    return [_training(runs, quantity, title) for quantity, title in _QUANTITIES.items()] if runs else []


def _training(runs: list[Result], quantity: str, title: str) -> Chart:
    series = [
        (run, colour, run["curve"][name])
        for run in runs
        for colour, split in enumerate(("train", "val"))
        if (name := f"{split}_{quantity}") in run["curve"]
    ]
    across = _ticks(max(run["curve"]["epoch"][-1] for run in runs), least_step=1)
    up = _ticks(max(max(values) for _, _, values in series) if quantity == "loss" else 1, least_step=1e-4)

    def place(epoch: float, value: float) -> Point:
        return round(WIDTH * epoch / across[-1], 1), round(130 * (1 - value / up[-1]), 1)

    lines = []
    for run, colour, values in series:
        points = {at: place(at, value) for at, value in zip(run["curve"]["epoch"], values, strict=True)}
        # The last point is repeated, so that a single epoch shows as a dot.
        path = [*points.values(), [*points.values()][-1]]
        lines.append(Line(colour, path, [points[run["best_epoch"]]] * colour))
    x_ticks, y_ticks = [(place(x, 0)[0], f"{x:g}") for x in across], [(place(0, y)[1], f"{y:g}") for y in up]
    legend = ["training"] + ["validation; the dot is the epoch kept"] * any(own[1] for own in series)
    return Chart(title, "epoch", 130, x_ticks, y_ticks, lines, legend)


def efficiency_charts(section: Section) -> list[list[Chart]]:
    families = _families(section.named) if section.efficiency else []
    rows = (
        [(curves, names) for curves in section.efficiency if curves.points.keys() & set(names)]
        for names in families
    )
    return [[_efficiency(*own) for own in row] for row in rows]


def roc_charts(section: Section) -> list[list[Chart]]:
    """With the most training data. Each recipe has the colour that it has in the other charts."""
    size = f", at {percent(section.results[0]['fraction'])}" * bool(section.efficiency)
    fullest = {name: result["scores"] for name, result in reversed(section.fullest)}
    rows = []
    for names in _families(section.named)[: None if section.efficiency else 2]:
        row = []
        for level, split in scored(section.results[0]).values():
            scores = {name: fullest.get(name, {}).get(level, {}).get(split, {}) for name in names}
            if any(own.get("roc") for own in scores.values()):
                row.append(_roc(f"ROC: sensitivity by {level}, {split}{size}", scores))
        rows += [row] * bool(row)
    return rows


def _efficiency(curves: Curves, names: Sequence[str]) -> Chart:
    """The score against the labelled groups, which are spaced by their logarithm."""
    sizes = sorted({point.n_groups for own in curves.points.values() for point in own})
    lowest = min(point.value - point.error for own in curves.points.values() for point in own)
    bottom, span = min(0.8, max(floor(10 * lowest) / 10, -1)), log(sizes[-1] / sizes[0]) or 1

    def x(size: float) -> float:
        return round(12 + (WIDTH - 24) * log(size / sizes[0]) / span, 1)

    def y(value: float) -> float:
        return round(190 * (1 - float(np.clip((value - bottom) / (1 - bottom), 0, 1))), 1)

    lines = []
    for colour, name in enumerate(names):
        own = curves.points.get(name, [])
        aside = 2.5 * (colour - (len(names) - 1) / 2)  # so that bars do not hide
        points = [(x(point.n_groups) + aside, y(point.value)) for point in own]
        bars = [(x(p.n_groups) + aside, y(p.value - p.error), y(p.value + p.error)) for p in own if p.error]
        lines.append(Line(colour, points, points, bars))
    x_ticks = [(x(size), f"{size:g}") for size in sizes]
    y_ticks = [
        (y(1 - drop), f"{1 - drop:.3g}") for drop in _ticks(1 - bottom, 0.05) if 1 - drop > bottom - 1e-9
    ]
    legend = [curves.labels[name] if name in curves.points else "" for name in names]
    return Chart(curves.title, f"labelled {curves.group_word}", 190, x_ticks, y_ticks, lines, legend)


def _roc(title: str, scores: dict[str, Result]) -> Chart:
    """`scores` has one level's and split's scores for each name."""
    lines = []
    for colour, own in enumerate(scores.values()):
        if curve := own.get("roc"):
            lines.append(
                Line(
                    colour,
                    [_in_square(0, 0), *map(_in_square, np.linspace(0, 1, len(curve)), curve, strict=True)],
                )
            )
    legend = [f"{own['auc']:.3f}  {name}" if own.get("roc") else "" for name, own in scores.items()]
    return Chart(title, "1 - specificity", 240, *_unit_ticks(), lines, legend)


def _in_square(x: float, y: float) -> Point:
    return round(WIDTH * x, 1), round(240 * (1 - y), 1)


def _unit_ticks() -> tuple[Ticks, Ticks]:
    ticks = {f"{at:g}": [*map(round, _in_square(at, at))] for at in np.linspace(0, 1, 6)}
    return [(x, text) for text, (x, _) in ticks.items()], [(y, text) for text, (_, y) in ticks.items()]


def _families(named: list[tuple[str, Result]]) -> list[list[str]]:
    """Names, in as few charts as stay legible. Networks that were trained stand apart from the rest."""
    results = dict(named)
    trains = {
        name: bool(trainings(result) and result["recipe"]["strategy"]) for name, result in results.items()
    }
    kinds = [[name for name in results if trains[name] == kind] for kind in (True, False)]
    kinds = kinds if len(results) > 4 else [list(results)]
    return [own[at : at + _MOST_LINES] for own in kinds for at in range(0, len(own), _MOST_LINES)]


def _ticks(top: float, least_step: float) -> list[float]:
    """At most six round numbers, from 0 to `top` or just past it."""
    unit = 10.0 ** floor(log10(max(top / 5, least_step)))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 5 * unit * factor >= top)
    return (step * np.arange(max(1, np.ceil(top / step - 1e-9)) + 1)).tolist()
