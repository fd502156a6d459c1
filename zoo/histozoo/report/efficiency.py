"""Each recipe's score against the amount of training data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import stdev

from histozoo.report.evidence import Where
from histozoo.report.results import Result, group_word
from histozoo.report.significance import Tested
from histozoo.report.tables import Table, percent, show


@dataclass(frozen=True)
class Point:
    fraction: float
    n_groups: float
    value: float
    error: float
    mark: str


@dataclass(frozen=True)
class Curves:
    title: str
    group_word: str
    points: dict[str, list[Point]]
    """By recipe, from the least data to the most."""
    labels: dict[str, str]

    def table(self) -> Table:
        sizes = sorted({(point.fraction, point.n_groups) for own in self.points.values() for point in own})
        cells = []
        for name, own in self.points.items():
            texts = {
                (p.fraction, p.n_groups): show(p.value) + f" ±{p.error:.3f}" * bool(p.error) + p.mark
                for p in own
            }
            cells.append([self.labels[name], *(texts.get(size, "") for size in sizes)])
        header = [self.title, *(f"{percent(fraction)} ({n_groups:g})" for fraction, n_groups in sizes)]
        return Table(header, cells, [False] * len(header), [])


def has_draws(results: Sequence[Result]) -> bool:
    return any(result.get("draws", 1) > 1 for result in results)


def scatter(scores: Result, metric: str) -> float | None:
    """The standard deviation over draws."""
    values = [value for value in scores.get("draws", {}).get(metric, ()) if value is not None]
    return stdev(values) if values[1:] else None


def curves(
    title: str, named: Sequence[tuple[str, Result]], where: Where, metric: str, tests: Mapping[str, Tested]
) -> Curves | None:
    """Of a recipe that was run twice, the later row counts."""
    points: dict[str, dict[float, Point]] = {name: {} for name, _ in named}
    by_draws = has_draws([result for _, result in named])
    for name, result in sorted(named, key=lambda pair: pair[1]["finished"]):
        scores = result["scores"].get(where[0], {}).get(where[1], {})
        tested = tests.get(result["row"], Tested())
        if scores.get(metric) is not None and "train_groups" in result:
            error = scatter(scores, metric) if by_draws else tested.error.get(where)
            size = result["fraction"], result["train_groups"]
            points[name][size[0]] = Point(*size, scores[metric], error or 0, tested.mark(where))
    found = {name: [own[key] for key in sorted(own)] for name, own in points.items() if own}
    labels = {name: name for name in found}
    for name, result in named:
        if name in found and where[0] != result["level"]:  # an aggregator changes no patch
            parts = (part for part in name.split(" / ") if part != result["recipe"]["aggregator"])
            labels[name] = " / ".join(parts) or name
    firsts = {label: name for name, label in reversed(labels.items())}
    found = {name: own for name, own in found.items() if firsts[labels[name]] == name}
    return Curves(title, group_word(result for _, result in named), found, labels) if found else None
