"""What each row's score is worth: its interval beside the others', and what it costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor

from histozoo.report.sections import Section
from histozoo.report.tables import percent


@dataclass(frozen=True)
class Span:
    """In hundredths of the axis."""

    name: str
    value: float
    low: float
    high: float
    is_tied: bool


@dataclass(frozen=True)
class Forest:
    ticks: list[tuple[float, str]]
    spans: dict[str, Span]
    """By row."""


def forest(section: Section) -> Forest:
    metric = section.metric
    rows = {
        line["row"]: (name, line, [line.get(f"{metric}{end}", line[metric]) for end in ("", "_low", "_high")])
        for (name, _), line in zip(section.named, section.lines, strict=True)
        if line.get(metric) is not None
    }
    ticks = round_ticks([value for *_, own in rows.values() for value in own] or [0, 1])

    def place(value: float) -> float:
        return round(100 * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    spans = {}
    for row, (name, line, (value, low, high)) in rows.items():
        size = f", {percent(line['fraction'])}" * (line["fraction"] < 1)
        is_tied = line.get("tied_with_best", True)
        spans[row] = Span(name + size, place(value), place(low), place(high), is_tied)
    return Forest([(place(tick), f"{tick:g}") for tick in ticks], spans)


def round_ticks(values: Sequence[float]) -> list[float]:
    """Two to seven round scores that span these."""
    step = next(
        each for each in (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1) if max(values) - min(values) <= 5 * each
    )
    last = ceil(max(values) / step - 1e-9)
    return [round(at * step, 2) for at in range(min(floor(min(values) / step + 1e-9), last - 1), last + 1)]


def pareto(points: Sequence[tuple[float, float]]) -> list[int]:
    """Of (seconds, score) pairs, those that no other beats on both, from the quickest."""
    front: list[int] = []
    for at in sorted(range(len(points)), key=lambda at: (points[at][0], -points[at][1])):
        if not front or points[at][1] > points[front[-1]][1]:
            front.append(at)
    return front
